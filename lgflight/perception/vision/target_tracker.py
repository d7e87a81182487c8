"""Selects one target among similar objects, and tracks it on the ground plane.

Every object that matches the selector has its own track, so that a distractor's detection is not
associated with the target, even while the target is occluded.
"""

import math
from dataclasses import dataclass, field

import lap
import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.records import Detection, Sighting
from lgflight.perception.vision.camera_model import CameraModel
from lgflight.perception.vision.kalman_filter import (
    NOMINAL_Q,
    TRACK_STATE_DTYPE,
    compute_measurement_std_m,
    predict_position,
    update_filters,
)

MAX_DETECTIONS = 50  # matching ones per frame; those nearest the reference pixel are kept
_MAX_TRACK_COUNT = 100
_MIN_CONFIRMATION_HITS = 3  # one or two detections may be false positives
_TRACK_TIMEOUT_S = 3.0  # without a detection, for a tentative track and for the target's
_DISTRACTOR_TIMEOUT_S = 90.0  # the same, for any other confirmed track

# Selection by pixel.
_SELECTION_TIMEOUT_S = 2.0  # after the first frame; later, the pixel may show another object
_SELECTION_MARGIN_PX = 40.0  # around a detection's bounding box

# The association gate is a radius around a track's predicted position, the sum of these terms.
_GATE_SIGMAS = 5.0  # times the measurement's standard deviation
_GATE_BASE_M = 1.5
_GATE_SPEED_M_S = 5.0  # times the frame interval
_DISTRACTOR_SPEED_M_S = 1.5  # times the time for which a distractor has been undetected,
_MAX_DISTRACTOR_TRAVEL_M = 15.0  # up to this

# An association cost for the time without a detection, which favours recently detected tracks.
_STALENESS_COST_M_S = 3.0
_MAX_STALENESS_S = 1.0

# Two tracks are crossing if they are closer than the sum of the first two terms.
_CROSSING_SIGMAS = 4.0
_CROSSING_BASE_M = 0.5
_MAX_CROSSING_S = 1.5  # for which they coast

_MAX_TARGET_SPEED_M_S = 10.0  # bounds where a lost target can be reacquired


@dataclass(frozen=True, slots=True)
class Wanted:
    """A target selector.

    Of several matching detections, it selects the one nearest `pixel`, or else the image centre.
    """

    label: str | None = None
    marker: int | None = None
    pixel: tuple[float, float] | None = None  # the target's column and row when tracking starts

    def matches_detection(self, detection: Detection) -> bool:
        if self.label and self.label.strip().casefold() != detection.label.strip().casefold():
            return False
        return self.marker in (None, detection.marker)


@dataclass(eq=False, slots=True)
class _Track:
    start_time_s: float
    latest_detection: Detection
    isolated_time_s: float  # the latest time at which no other track was near
    states: Struct = field(default_factory=lambda: np.zeros(1, TRACK_STATE_DTYPE))

    @property
    def update_time_s(self) -> float:
        return float(self.states[0]["time"])


class TargetTracker:
    """A multi-object tracker with global nearest-neighbour association, and one selected target.

    `ground_m` is the world height of the ground plane.
    """

    def __init__(
        self,
        camera: CameraModel,
        selector: Wanted,
        ground_m: float,
        min_confirmation_hits: int = _MIN_CONFIRMATION_HITS,
    ) -> None:
        self._camera = camera
        self._selector = selector
        self._ground_m = ground_m
        self._min_confirmation_hits = min_confirmation_hits
        self._tracks: list[_Track] = []
        self._target: _Track | None = None
        self._track_at_pixel: _Track | None = None  # selected by pixel, and perhaps unconfirmed
        self._first_frame_time_s = math.inf
        self._latest_frame_time_s = math.inf

    @property
    def tracks(self) -> Struct | None:
        """The target's (1,) `TRACK_STATE_DTYPE` array, or None before one is selected."""
        return self._target.states if self._target else None

    @property
    def detection(self) -> Detection | None:
        """The target's latest detection."""
        return self._target.latest_detection if self._target else None

    def update(self, sighting: Sighting) -> None:
        """Process one frame's detections. Frame times must be strictly increasing."""
        time_s = sighting.state.time_s
        detections, positions_m, stds_m = self._backproject_detections(sighting)
        self._prune_tracks(time_s)
        assignments = self._associate_detections(time_s, positions_m, stds_m)
        coasting_tracks = self._detect_crossings(time_s, float(stds_m.max(initial=0.0)))
        for index, detection in enumerate(detections):
            track = assignments.get(index)
            if track is None:
                track = _Track(time_s, detection, isolated_time_s=time_s)
                self._tracks.append(track)
            if track not in coasting_tracks:
                track.latest_detection = detection
                east_m, north_m = positions_m[index]
                update_filters(track.states[0], time_s, east_m, north_m, stds_m[index])
        self._first_frame_time_s = min(self._first_frame_time_s, time_s)
        self._latest_frame_time_s = time_s
        if self._target:
            self._target = self._reacquire_target(self._target)
        elif target := self._select_target():
            self._target = target
            self._restrict_to_class(target.latest_detection)

    def _backproject_detections(self, sighting: Sighting) -> tuple[list[Detection], Floats, Floats]:
        """Return the matching detections whose rays meet the ground.

        Also returns their (N, 2) world positions, and the (N,) standard deviations of those.
        """
        state = sighting.state
        matching = filter(self._selector.matches_detection, sighting.detections)
        detections = sorted(matching, key=self._compute_offset_px)[:MAX_DETECTIONS]
        pixels = np.reshape([detection[:2] for detection in detections], (-1, 2))
        positions_m = self._camera.backproject_to_ground(state, pixels, self._ground_m)
        valid_indices = np.flatnonzero(np.isfinite(positions_m[:, 0]))
        positions_m = positions_m[valid_indices]
        height_m = state.position_m[2] - self._ground_m
        stds_m = [
            compute_measurement_std_m(math.hypot(ground_range_m, height_m), height_m)
            for ground_range_m in np.linalg.norm(positions_m - state.position_m[:2], axis=1)
        ]
        return [detections[index] for index in valid_indices], positions_m, np.array(stds_m)

    def _prune_tracks(self, time_s: float) -> None:
        def is_live(track: _Track) -> bool:
            is_distractor = self._is_confirmed(track) and track is not self._target
            timeout_s = _DISTRACTOR_TIMEOUT_S if is_distractor else _TRACK_TIMEOUT_S
            return time_s - track.update_time_s < timeout_s

        live_tracks = sorted(filter(is_live, self._tracks), key=lambda track: -track.update_time_s)
        self._tracks = live_tracks[:_MAX_TRACK_COUNT]

    def _predict_positions_m(self, time_s: float) -> Floats:
        """Return the (T, 2) world positions of the tracks at `time_s`."""
        positions_m = [
            predict_position(track.states[0], NOMINAL_Q, time_s) for track in self._tracks
        ]
        return np.reshape(positions_m, (-1, 2))

    def _associate_detections(
        self, time_s: float, positions_m: Floats, stds_m: Floats
    ) -> dict[int, _Track]:
        """Return the track of each associated detection, by the detection's index."""
        if not (self._tracks and len(positions_m)):
            return {}
        # Rows are tracks, and columns are detections.
        predicted_m = self._predict_positions_m(time_s)
        distances_m = np.linalg.norm(predicted_m[:, None] - positions_m, axis=2)
        ages_s = np.reshape([time_s - track.update_time_s for track in self._tracks], (-1, 1))
        # The target's gate does not grow during an occlusion, or one false positive would move it.
        distractor_mask = np.reshape([track is not self._target for track in self._tracks], (-1, 1))
        travel_m = np.where(
            distractor_mask, np.minimum(_DISTRACTOR_SPEED_M_S * ages_s, _MAX_DISTRACTOR_TRAVEL_M), 0
        )
        interval_s = min(max(time_s - self._latest_frame_time_s, 0.0), _TRACK_TIMEOUT_S)
        gates_m = _GATE_SIGMAS * stds_m + _GATE_BASE_M + _GATE_SPEED_M_S * interval_s + travel_m
        staleness_s = np.minimum(ages_s - interval_s, _MAX_STALENESS_S)
        costs_m = distances_m + _STALENESS_COST_M_S * staleness_s
        # All pairs outside their gates have the same cost, so that they do not bias the assignment.
        max_cost_m = gates_m.max(initial=0.0) + _STALENESS_COST_M_S * _MAX_STALENESS_S
        gate_mask = distances_m < gates_m
        _, columns, _ = lap.lapjv(np.where(gate_mask, costs_m, max_cost_m), extend_cost=True)
        return {
            column: self._tracks[row]
            for row, column in enumerate(columns.tolist())
            if column >= 0 and gate_mask[row, column]
        }

    def _detect_crossings(self, time_s: float, std_m: float) -> list[_Track]:
        """Update `isolated_time_s`, and return the tracks that must coast on their predictions.

        They are those that recently came too close to another for association to be reliable.
        """
        positions_m = self._predict_positions_m(time_s)
        distances_m = np.linalg.norm(positions_m[:, None] - positions_m, axis=2)
        np.fill_diagonal(distances_m, np.inf)
        active_mask = np.array(
            [
                self._is_confirmed(track) and time_s - track.update_time_s < _TRACK_TIMEOUT_S
                for track in self._tracks
            ],
            bool,
        )
        min_separation_m = _CROSSING_SIGMAS * std_m + _CROSSING_BASE_M
        crossing_mask = active_mask & (distances_m[:, active_mask] < min_separation_m).any(axis=1)
        for track, is_crossing in zip(self._tracks, crossing_mask, strict=True):
            if not is_crossing:
                track.isolated_time_s = time_s
        return [
            track for track in self._tracks if 0 < time_s - track.isolated_time_s < _MAX_CROSSING_S
        ]

    def _select_target(self) -> _Track | None:
        """Return the confirmed track of the latest frame that the selector picks, if any."""
        time_s = self._latest_frame_time_s
        candidates = [track for track in self._tracks if track.update_time_s == time_s]
        if self._selector.pixel:
            is_pixel_valid = time_s - self._first_frame_time_s <= _SELECTION_TIMEOUT_S
            if is_pixel_valid and self._track_at_pixel not in candidates:
                self._track_at_pixel = self._find_nearest_track(
                    list(filter(self._covers_pixel, candidates))
                )
            candidates = [track for track in candidates if track is self._track_at_pixel]
        return self._find_nearest_track(list(filter(self._is_confirmed, candidates)))

    def _restrict_to_class(self, detection: Detection) -> None:
        """Track only objects with the label and marker of `detection` from here on."""
        self._selector = Wanted(detection.label, detection.marker)
        self._tracks = [
            track
            for track in self._tracks
            if self._selector.matches_detection(track.latest_detection)
        ]

    def _reacquire_target(self, target: _Track) -> _Track:
        """Return the track that continues `target`, or else `target` itself.

        It must be confirmed, have started after the target's latest detection, and be within the
        distance that the target could have travelled.
        """

        def compute_distance_m(track: _Track) -> float:
            predicted_m = predict_position(target.states[0], NOMINAL_Q, track.update_time_s)
            return math.dist(predicted_m, track.states[0]["last_measurement"])

        def can_be_target(track: _Track) -> bool:
            max_distance_m = _MAX_TARGET_SPEED_M_S * (track.update_time_s - target.update_time_s)
            return (
                self._is_confirmed(track)
                and track.start_time_s > target.update_time_s
                and compute_distance_m(track) < max_distance_m
            )

        successor = min(filter(can_be_target, self._tracks), key=compute_distance_m, default=target)
        if successor is not target:
            self._tracks = [track for track in self._tracks if track is not target]
        return successor

    def _is_confirmed(self, track: _Track) -> bool:
        return bool(track.states[0]["measurement_count"] >= self._min_confirmation_hits)

    def _covers_pixel(self, track: _Track) -> bool:
        detection = track.latest_detection
        radius_px = max(detection.width_px, detection.height_px) / 2 + _SELECTION_MARGIN_PX
        return self._compute_offset_px(detection) < radius_px

    def _find_nearest_track(self, tracks: list[_Track]) -> _Track | None:
        """Return the track whose latest detection is nearest the reference pixel."""
        return min(
            tracks, key=lambda track: self._compute_offset_px(track.latest_detection), default=None
        )

    def _compute_offset_px(self, detection: Detection) -> float:
        """Return the distance to the reference pixel: the selector's, or the principal point."""
        return math.dist(detection[:2], self._selector.pixel or self._camera.centre_px)
