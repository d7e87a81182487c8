"""The inputs and outputs of a control step. SI units; `transforms` defines the frames."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from lgflight.core.array_types import Bools, Floats, Ints, Pixels
from lgflight.core.reasons import ADVISORY_REASONS, Reason

TICK_S = 0.1  # the control period
ARRIVAL_RADIUS_M = 0.5  # within this distance of its goal, a leg is complete
SWEEP_WEDGE_COUNT = 180  # azimuth bins in which a sweep's packet loss is tracked
PLANAR_SCAN_BEARING_COUNT = 360


@dataclass(frozen=True, slots=True)
class State:
    """The vehicle's state estimate."""

    time_s: float  # on the vehicle's clock
    position_m: Floats  # (3,) world frame
    velocity_m_s: Floats  # (3,) world frame
    attitude_rad: Floats  # (3,) roll, pitch (positive nose down), yaw (anticlockwise from east)
    yaw_rate_rad_s: float = 0.0
    reset_count: int = 0  # changes at each estimator reset, where the estimate is discontinuous

    @property
    def yaw_rad(self) -> float:
        return float(self.attitude_rad[2])

    @property
    def speed_m_s(self) -> float:
        return float(np.linalg.norm(self.velocity_m_s))

    def is_finite(self) -> bool:
        vectors = self.position_m, self.velocity_m_s, self.attitude_rad
        values = np.concatenate((*vectors, (self.time_s, self.yaw_rate_rad_s)))
        return bool(np.isfinite(values).all())


@dataclass(frozen=True, slots=True)
class Scan:
    """One 360-degree sweep of the lidar."""

    time_s: float  # on the vehicle's clock
    points_m: Floats  # (N, 3) sensor frame; may contain zeros, NaN and infinities
    # (SWEEP_WEDGE_COUNT,) anticlockwise from the sensor's x axis: true where the data arrived.
    wedge_received_mask: Bools
    offsets_s: Floats | None = None  # (N,) each point's capture time, relative to `time_s`
    stamp_s: float | None = None  # the last packet's timestamp, on the lidar's own clock

    @classmethod
    def whole(cls, time_s: float, points_m: Floats) -> Self:
        """Return a sweep with no packet loss, so that a direction without a point is free."""
        return cls(time_s, points_m, np.ones(SWEEP_WEDGE_COUNT, bool))

    @classmethod
    def from_point_cloud(cls, points_m: Floats) -> Self:
        """Treat a cloud that does not record which rays were fired as one complete sweep.

        A cloud with no valid point is no evidence that any ray was fired, so it counts as lost.
        """
        scan = cls.whole(0.0, points_m)
        scan.wedge_received_mask[:] = len(scan.get_valid_points()) > 0
        return scan

    @classmethod
    def from_sweep(
        cls,
        time_s: float,
        points_m: Floats,
        wedge_received_mask: Bools,
        elapsed_s: Floats,
        stamp_s: float,
    ) -> Self:
        """Return a sweep that lasted one tick and is centred on `time_s`.

        `elapsed_s` is (N,): the time from the first point's capture to each point's.
        """
        offsets_s = np.clip(np.asarray(elapsed_s, np.float32) - TICK_S / 2, -TICK_S, TICK_S)
        points_m = np.ascontiguousarray(points_m, np.float32)
        return cls(time_s, points_m, wedge_received_mask, offsets_s, stamp_s)

    def get_valid_points(self) -> Floats:
        """Return the (K, 3) points that are finite and not exactly zero."""
        return self.points_m[np.isfinite(self.points_m).all(1) & self.points_m.any(1)]


@dataclass(frozen=True, slots=True)
class ProcessedScan:
    """The bounded reduction of a scan, which is all that later stages use.

    Cells are those of `perception.range.range_image`. `returns_m` and `planar_scan_m` are rounded
    to half precision, so that a log can store exactly what the pilot used.
    """

    sectors_m: Floats  # (32,) range of the nearest return; 4 m where clear, NaN where unobserved
    returns_m: Floats  # (K, 3) level frame: the nearest return of each cell that has one
    cell_hit_mask: Bools  # (CELL_COUNT,) true where the cell has a return
    cell_observed_mask: Bools  # (CELL_COUNT,) true where a ray passed through the cell
    lost_fraction: float  # of the lidar's rays, through packet loss
    # (2, PLANAR_SCAN_BEARING_COUNT) level frame, anticlockwise from behind: the range and height of
    # the nearest return within the vehicle's height band, or zeros.
    planar_scan_m: Floats


def compute_wedge_index(x: Floats, y: Floats) -> Ints:
    """Return the sweep wedge that contains each sensor-frame direction."""
    return np.floor(np.arctan2(y, x) / math.tau * SWEEP_WEDGE_COUNT).astype(int) % SWEEP_WEDGE_COUNT


@dataclass(frozen=True, slots=True)
class Frame:
    """One camera image."""

    time_s: float  # of its capture
    pixels: Pixels  # (rows, columns, 3) RGB, from the top left


class Detection(NamedTuple):
    """A bounding box in an image. The origin is the centre of the top left pixel."""

    column_px: float  # of the box's centre
    row_px: float
    width_px: float = 0.0
    height_px: float = 0.0
    label: str = ""  # the object class, or the fiducial marker family
    marker: int | None = None  # the fiducial marker's id
    score: float = 1.0


@dataclass(frozen=True, slots=True)
class Detections:
    """All the detections in one image; there may be none."""

    time_s: float  # of the image's capture
    detections: tuple[Detection, ...]
    frame: Frame | None = None


@dataclass(frozen=True, slots=True)
class Sighting:
    """A camera observation: an image's detections, with the vehicle's state at its capture."""

    state: State
    detections: tuple[Detection, ...]
    frame: Frame | None = None
    # Set by a pilot that flies on images, and logged: (rows, columns) class labels, or an RGB
    # thumbnail.
    processed_image: Pixels | None = None


class GeofenceProtocol(Protocol):
    """The horizontal area in which flight is allowed. Positions are (3,), in the world frame."""

    def has_clearance(self, position_m: Floats) -> bool:
        """Return whether the position is inside the area, with a margin to its boundary."""

    def get_boundary_rings_m(self) -> list[Floats]:
        """Return each closed ring of the boundary as (N, 2) points."""

    def sample_boundary_points(self, position_m: Floats, half_width_m: float) -> Floats:
        """Return (N, 2) points along the boundary, within a square centred on the position."""

    def sample_wall_points(self, position_m: Floats) -> Floats:
        """Return (3, N) obstacle points that extrude the nearby boundary into a wall."""

    def to_bytes(self) -> bytes:
        """Serialise the area as WKB."""


@dataclass(frozen=True, slots=True)
class Leg:
    """A mission segment: a goal, and the box to stay in.

    The goal's height is the flight level. A pilot that follows a target uses only that height.
    """

    goal_m: Floats  # (3,) world frame
    fence_m: Floats  # (2, 3) world frame: the box's minimum and maximum corner
    reset_count: int = 0  # the coordinates are valid only while `State.reset_count` equals this
    geofence: GeofenceProtocol | None = None
    speed_m_s: float = math.inf  # the maximum horizontal speed
    # A climb or descent that the operator requested, which may pass through unobserved space.
    vertical: bool = False
    ground_m: float = 0.0  # the ground's height in the world frame


class Velocity(NamedTuple):
    """A velocity setpoint, in the level frame."""

    forward_m_s: float
    left_m_s: float
    up_m_s: float
    yaw_rate_rad_s: float


class Hold(NamedTuple):
    """A position setpoint, in the world frame."""

    east_m: float
    north_m: float
    up_m: float
    yaw_rad: float

    @classmethod
    def from_state(cls, state: State) -> Self:
        east_m, north_m, up_m = state.position_m.tolist()
        return cls(east_m, north_m, up_m, state.yaw_rad)


Command = Velocity | Hold
STOP = Velocity(0.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Decision:
    """The output of a control step: the command, and why it differs from the policy's proposal."""

    command: Command
    proposed: Velocity | None = None  # None if the policy was not evaluated
    risk: float | None = None  # LifeGuard's probability that the proposal leads to a collision
    reasons: tuple[str, ...] = ()  # `Reason` values; a user's task may add its own
    error: str | None = None  # the exception's repr, if an input was malformed or the step failed
    target_m: tuple[float, ...] | None = None  # (3,) world frame: the target's estimated position
    action: str | None = None  # the selected action's name, for a policy with discrete actions

    @property
    def overruled(self) -> bool:
        """Whether the proposal was changed for a reason that is not merely advisory."""
        overrides = set(self.reasons) - ADVISORY_REASONS
        return (
            self.proposed is not None
            and bool(overrides)
            and Reason.NO_SAFER_COMMAND not in overrides
        )
