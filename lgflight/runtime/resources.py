"""Opens and owns a vehicle's autopilot connection and sensors."""

from contextlib import AsyncExitStack
from functools import partial

from lgflight.autopilot.factory import connect_autopilot
from lgflight.autopilot.protocol import Autopilot
from lgflight.core.clock import SYSTEM_CLOCK, Clock
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.runtime.detector_factory import open_camera_passthrough, open_detection_source
from lgflight.sensors.camera.detection_source import DetectionSource
from lgflight.sensors.lidar.reader import LidarReader, open_lidar_reader
from lgflight.vehicle.config import Vehicle


class FlightResources:
    """Each resource is None until it has been opened. Open the autopilot before the sensors."""

    def __init__(self, vehicle: Vehicle, clock: Clock = SYSTEM_CLOCK) -> None:
        self.vehicle = vehicle
        self.clock = clock
        self.autopilot: Autopilot | None = None
        self.lidar: LidarReader | None = None
        self.detections: DetectionSource | None = None
        self._exit_stack = AsyncExitStack()

    async def open_autopilot(self) -> None:
        connection = connect_autopilot(self.vehicle, self.clock)
        self.autopilot = await self._exit_stack.enter_async_context(connection)

    def open_lidar(self) -> None:
        reader = open_lidar_reader(self.vehicle.required_lidar, self.get_time_s)
        self.lidar = self._exit_stack.enter_context(reader)

    async def open_detector(self, name: str, target_selector: Wanted) -> DetectionSource:
        camera = self.vehicle.required_camera
        source = open_detection_source(name, target_selector, camera, self._get_image_time_s)
        # On another thread, since a model may take seconds to load.
        detections = await self.clock.run_in_thread(partial(self._exit_stack.enter_context, source))
        self.detections = detections
        return detections

    def open_camera(self) -> DetectionSource:
        """Open the camera as a source of images with no detections."""
        source = open_camera_passthrough(self.vehicle.required_camera, self._get_image_time_s)
        self.detections = self._exit_stack.enter_context(source)
        return self.detections

    def get_sensor_counters(self) -> dict[str, int]:
        sensors = (sensor for sensor in (self.lidar, self.detections) if sensor)
        return {name: count for sensor in sensors for name, count in sensor.get_counters().items()}

    def get_time_s(self) -> float:
        """Return the vehicle's time or, with no autopilot, the computer's."""
        return self.autopilot.get_time_s() if self.autopilot else self.clock.get_monotonic_s()

    async def aclose(self) -> None:
        await self._exit_stack.aclose()

    def _get_image_time_s(self) -> float:
        """Compensate for the states' transport delay, since an image needs its exact attitude."""
        return self.get_time_s() + (self.autopilot.transport_delay_s if self.autopilot else 0.0)
