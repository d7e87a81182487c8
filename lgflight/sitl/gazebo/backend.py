"""The `SimBackend` for Gazebo: its lidar, camera and ground truth, in lockstep."""

import asyncio
import math
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lgflight.autopilot.mavlink.ground_truth import GROUND_TRUTH_MESSAGE_TYPE
from lgflight.autopilot.px4.adapter import Px4Autopilot
from lgflight.core.array_types import Floats, Seed
from lgflight.core.errors import LgflightError
from lgflight.core.records import TICK_S, Detections, Frame, Leg, Scan, State
from lgflight.sensors.camera.detection_source import DetectionSource, start_detector
from lgflight.sim.episode import Episode
from lgflight.sitl.gazebo import messages
from lgflight.sitl.gazebo.launch import GazeboClient
from lgflight.sitl.gazebo.sdf import GROUND_TRUTH_PERIOD_S, VEHICLE_MODEL_NAME
from lgflight.sitl.gazebo.spawner import MARKER_FAMILY, ModelSpawner
from lgflight.sitl.gazebo.transport import Listener, MessageFields
from lgflight.vehicle.config import CameraConfig, Vehicle

_EPSILON_S = 1e-4  # less than one physics step
_PAUSE_LEAD_TIME_S = 1.0  # a free-running Gazebo must get a pause request before its time passes
_SENSOR_TIMEOUT_S = 30.0
_HISTORY_S = 5.0
_FRAME_HISTORY_LENGTH = 64
_IMAGE_TYPE = "image.Image"
_POINT_CLOUD_TYPE = "pointcloud_packed.PointCloudPacked"


class _TruePose(NamedTuple):
    time_s: float
    position_m: Floats  # (3,) in Gazebo's frame
    attitude_rad: Floats  # (3,)


@dataclass(slots=True)
class _Scene:
    episode: Episode
    spawner: ModelSpawner
    origin_m: Floats  # (3,) of the episode's world, in Gazebo's frame
    spawn_time_s: float  # of the first scan that shows the world
    start_time_s: float = math.inf
    is_recording: bool = False


class GazeboBackend:
    """`SimBackend` documents the methods that implement it.

    From the first episode on, Gazebo runs one tick at a time. It pauses when a sample is due, until
    that sample has been answered, so the delay is the vehicle's however busy the computer is.
    A sample is a scan or, with no lidar, a camera frame.
    """

    def __init__(
        self, gazebo: GazeboClient, vehicle: Vehicle, *, fixed_world_origin: bool = False
    ) -> None:
        """`fixed_world_origin` keeps each world in Gazebo's frame instead of at the vehicle."""
        self.crashed = False
        self._gazebo = gazebo
        self._vehicle = vehicle
        self._fixed_world_origin = fixed_world_origin
        self._poses: deque[_TruePose] = deque(maxlen=round(_HISTORY_S / GROUND_TRUTH_PERIOD_S))
        self._pending_samples: deque[Scan | Frame] = deque(maxlen=round(_HISTORY_S / TICK_S))
        self._sample: Scan | Frame | None = None  # the latest that has been delivered
        self._frames: deque[Frame] = deque(maxlen=_FRAME_HISTORY_LENGTH)
        self._scene: _Scene | None = None
        self._pause_time_s: float | None = None  # None while Gazebo runs freely
        self._detector: DetectionSource | None = None
        self._is_subscribed_to_camera = not vehicle.lidar
        self._exit_stack = ExitStack()

    @property
    def frame(self) -> Frame | None:
        """The latest camera frame, after `subscribe_to_camera`."""
        return self._frames[-1] if self._frames else None

    @property
    def height_m(self) -> float:
        return float(self._poses[-1].position_m[2])

    async def attach_autopilot(self, autopilot: Px4Autopilot) -> None:
        self._autopilot = autopilot
        self._subscribe("truth", "odometry.Odometry", ["header", "pose"], self._handle_pose)
        if self._vehicle.lidar:
            self._subscribe(
                "lidar/points", _POINT_CLOUD_TYPE, messages.SCAN_FIELDS, self._handle_scan
            )
        else:
            self._subscribe("camera", _IMAGE_TYPE, messages.FRAME_FIELDS, self._handle_frame)
        self._subscribe("contact", "contacts.Contacts", ["header"], self._handle_contact)

        # Only as proof that the vehicle is simulated.
        await autopilot.connection.request_stream(GROUND_TRUTH_MESSAGE_TYPE, 1.0)
        await autopilot.wait_until(
            lambda: autopilot.telemetry.is_simulated, _SENSOR_TIMEOUT_S, "PX4 sent no ground truth"
        )
        autopilot.enable_lockstep(self._resume_if_ready)
        await autopilot.wait_until(lambda: self._sample, _SENSOR_TIMEOUT_S, "Gazebo sent no scan")
        if abs(autopilot.states.latest.time_s - self._poses[-1].time_s) > _HISTORY_S:
            raise LgflightError("that PX4 does not fly in this Gazebo: their clocks differ")

    def subscribe_to_camera(self) -> None:
        def store_frame(fields: MessageFields, data: bytes) -> None:
            self._frames.append(messages.parse_frame(fields, data))

        if not self._is_subscribed_to_camera:
            self._is_subscribed_to_camera = True
            self._gazebo.transport.subscribe(
                f"/{VEHICLE_MODEL_NAME}/camera", _IMAGE_TYPE, messages.FRAME_FIELDS, store_frame
            )

    def load_episode(self, episode: Episode, seed: Seed, estimate: State) -> Leg:
        world, position_m = episode.world, self._poses[-1].position_m
        origin_m = np.zeros(3)
        if not self._fixed_world_origin:  # never vertically, since Gazebo's ground cannot move
            origin_m[:2] = (position_m - world.episode_spec["start"])[:2]
        if self._pause_time_s is None:
            self._schedule_pause(_PAUSE_LEAD_TIME_S)
        self._remove_scene()
        if episode.has_target and not self._detector:
            self._detector = self._start_marker_detector()
        if episode.renders_frames:
            self._get_pinhole_camera()
            episode.render_enabled = False
            self.subscribe_to_camera()
        spawner = ModelSpawner(self._gazebo, episode, self._vehicle, origin_m)
        self._scene = _Scene(episode, spawner, origin_m, self._get_next_capture_time_s())
        return world.make_leg_in_estimator_frame(estimate, position_m - origin_m)

    def start_episode(self) -> None:
        assert self._scene and self._sample, "an episode must be loaded first"
        self._scene.start_time_s = max(self._scene.spawn_time_s, self._sample.time_s + TICK_S)
        self._scene.is_recording = True

    def end_episode(self) -> None:
        if self._scene:
            self._scene.is_recording = False

    def get_latest(self) -> Scan | None:
        sample = self._get_sample_of_scene()
        return sample if isinstance(sample, Scan) else None

    def get_latest_detections(self) -> Detections | None:
        """Use Gazebo's rendered frames, never the camera that the episode simulates."""
        if self._detector:
            return self._detector.get_latest()
        if not (sample := self._get_sample_of_scene()):
            return None
        frames = [frame for frame in [*self._frames] if frame.time_s < sample.time_s + _EPSILON_S]
        return Detections(frames[-1].time_s, (), frames[-1]) if frames else None

    def close(self) -> None:
        self._exit_stack.close()

    def release(self) -> None:
        """Leave Gazebo as it was found: running, and with none of our models."""
        with suppress(LgflightError):
            self._remove_scene()
            self._gazebo.run_until(0.0)

    def _subscribe(
        self, topic: str, message_type: str, field_names: list[str], listener: Listener
    ) -> None:
        """Call `listener` on the event loop."""
        event_loop = asyncio.get_running_loop()

        def schedule_listener(fields: MessageFields, data: bytes) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                event_loop.call_soon_threadsafe(listener, fields, data)

        self._gazebo.transport.subscribe(
            f"/{VEHICLE_MODEL_NAME}/{topic}", message_type, field_names, schedule_listener
        )

    def _get_sample_of_scene(self) -> Scan | Frame | None:
        """Return the latest sample, unless it was captured before the world was spawned."""
        scene, sample = self._scene, self._sample
        is_valid = scene and sample and sample.time_s > scene.spawn_time_s - _EPSILON_S
        return sample if is_valid else None

    def _get_pinhole_camera(self) -> CameraConfig:
        if not (camera := self._vehicle.camera) or camera.lens:
            raise LgflightError("Gazebo renders a pinhole camera; leave out the calibration")
        return camera

    def _start_marker_detector(self) -> DetectionSource:
        from lgflight.perception.vision.fiducial_detector import MarkerDetector

        camera = self._get_pinhole_camera()
        self.subscribe_to_camera()
        detector, image_size = MarkerDetector([MARKER_FAMILY]), (camera.width, camera.height)
        source = start_detector(lambda: self.frame, detector, image_size)
        return self._exit_stack.enter_context(source)

    def _remove_scene(self) -> None:
        if scene := self._scene:
            self._scene = None
            scene.spawner.remove_models()

    def _handle_pose(self, fields: MessageFields, _data: bytes) -> None:
        time_s, position_m = messages.parse_time_s(fields), messages.parse_position(fields)
        self._poses.append(_TruePose(time_s, position_m, messages.parse_attitude(fields)))
        self._deliver_due_samples()

    def _handle_scan(self, fields: MessageFields, data: bytes) -> None:
        scan = messages.parse_scan(fields, data, self._vehicle.required_lidar)
        self._pending_samples.append(scan)
        self._deliver_due_samples()

    def _handle_frame(self, fields: MessageFields, data: bytes) -> None:
        self._frames.append(frame := messages.parse_frame(fields, data))
        self._pending_samples.append(frame)
        self._deliver_due_samples()

    def _handle_contact(self, fields: MessageFields, _data: bytes) -> None:
        scene, time_s = self._scene, messages.parse_time_s(fields)
        if scene and time_s > scene.spawn_time_s:
            scene.episode.record_contact(max(time_s - scene.start_time_s, 0.0))
            self.crashed = True

    def _deliver_due_samples(self) -> None:
        while self._poses and self._pending_samples:
            due_s = self._compute_delivery_time_s(self._pending_samples[0].time_s)
            if due_s > self._poses[-1].time_s + _EPSILON_S:
                break
            self._sample = self._pending_samples.popleft()
            scene, time_s = self._scene, self._sample.time_s
            if scene and scene.is_recording and time_s > scene.start_time_s - _EPSILON_S:
                true_state = self._interpolate_pose(time_s, scene.origin_m)
                scene.episode.record_ground_truth(time_s - scene.start_time_s, true_state)
            self._autopilot.notify_update()

    def _interpolate_pose(self, time_s: float, origin_m: Floats) -> State:
        times_s, positions_m, attitudes_rad = zip(*self._poses, strict=True)
        poses = np.hstack((positions_m, np.unwrap(attitudes_rad, axis=0)))
        pose = np.array([np.interp(time_s, times_s, component) for component in poses.T])
        return State(time_s, pose[:3] - origin_m, np.zeros(3), pose[3:])

    def _compute_delivery_time_s(self, capture_time_s: float) -> float:
        """Return the time of the ground-truth message nearest to the end of a sample's delay."""
        now_s = self._poses[-1].time_s
        earliest_s = capture_time_s + self._vehicle.delay_s - GROUND_TRUTH_PERIOD_S / 2 + _EPSILON_S
        period_count = math.ceil((earliest_s - now_s) / GROUND_TRUTH_PERIOD_S)
        return now_s + period_count * GROUND_TRUTH_PERIOD_S

    def _resume_if_ready(self) -> None:
        """Run to the next sample, if Gazebo has paused and its sample has been delivered."""
        if self._pause_time_s is None or self._sample is None:
            return
        if self._poses[-1].time_s > self._pause_time_s + _EPSILON_S:  # as after Play in the GUI
            self._schedule_pause(_PAUSE_LEAD_TIME_S)
            return
        delivery_time_s = self._compute_delivery_time_s(self._sample.time_s)
        is_delivered = delivery_time_s > self._pause_time_s - _EPSILON_S
        # Without its PX4 the vehicle would fall, and that would be scored against the pilot.
        is_px4_alive = self._autopilot.states.latest.time_s > self._pause_time_s - TICK_S
        if is_delivered and is_px4_alive:
            if (scene := self._scene) and scene.is_recording:
                scene.spawner.update_poses(self._get_next_capture_time_s() - scene.start_time_s)
            self._schedule_pause(TICK_S)

    def _schedule_pause(self, duration_s: float) -> None:
        """Run until the delivery of the sample that is `duration_s` after the latest."""
        assert self._sample is not None, "attach_autopilot() waits for the first sample"
        self._pause_time_s = self._compute_delivery_time_s(self._sample.time_s + duration_s)
        self._gazebo.run_until(self._pause_time_s)

    def _get_next_capture_time_s(self) -> float:
        """Return the time of the first sample that is captured after the pause."""
        assert self._pause_time_s is not None
        return (math.floor((self._pause_time_s + _EPSILON_S) / TICK_S) + 1) * TICK_S
