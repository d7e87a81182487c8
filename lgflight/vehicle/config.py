"""The schema of the vehicle file, which describes one airframe for simulation and flight."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import tomli_w
from pydantic import Field, model_validator

from lgflight.core.array_types import Bools, Floats
from lgflight.core.errors import LgflightError
from lgflight.core.files import find_config, resolve_relative_path
from lgflight.core.schema import NonNegative, Positive, Schema, Vector
from lgflight.core.transforms import euler_to_matrix
from lgflight.vehicle.camera_intrinsics import CameraIntrinsics, read_calibration
from lgflight.vehicle.dynamics import DynamicsParams

DEFAULT_VEHICLE = "x500"
TRACKING_VEHICLE = "x500-track"
CORRIDOR_VEHICLE = "x500-corridor"

_RANGE_TOLERANCE_M = 0.05

Elevation = Annotated[float, Field(ge=-90, le=90)]

# Marks a connection setting. It may contain a password, so it is excluded from serialisation, and
# therefore from bundles, checkpoints and logs.
_CONNECTION_SETTING = Field(exclude=True, repr=False)


class VelocityLimits(Schema):
    """The `[limits]` table: the maximum commanded speeds and yaw rate."""

    horizontal_m_s: Positive = 2.0
    up_m_s: Positive = 2.0
    down_m_s: Positive = 1.5
    yaw_rate_rad_s: Positive = 2.0

    def clip(self, commands: Floats) -> Floats:
        """Return `commands` clipped to the limits, with the horizontal direction preserved.

        `commands` has shape (..., 4): forward, left, up and yaw rate.
        """
        speed = np.hypot(commands[..., 0], commands[..., 1])[..., None]
        clipped = commands.copy()
        clipped[..., :2] *= self.horizontal_m_s / np.maximum(speed, self.horizontal_m_s)
        lower_bounds = -self.down_m_s, -self.yaw_rate_rad_s
        upper_bounds = self.up_m_s, self.yaw_rate_rad_s
        clipped[..., 2:] = np.minimum(np.maximum(commands[..., 2:], lower_bounds), upper_bounds)
        return clipped


class LidarConfig(Schema):
    """The `[lidar]` table: a 360-degree lidar and its mounting."""

    rings: Annotated[int, Field(ge=1, le=256)]
    lowest_deg: Elevation  # minimum elevation
    highest_deg: Elevation  # maximum elevation
    min_range_m: NonNegative
    max_range_m: Positive
    columns: Annotated[int, Field(ge=180, le=4096)] = 360  # azimuths per simulated scan
    noise_m: NonNegative = 0.03  # of simulated ranges
    position_m: Vector = (0.0, 0.0, 0.0)  # body frame
    roll_pitch_yaw_deg: Vector = (0.0, 0.0, 0.0)
    # Self-filter: half extents of a box centred on the body. Returns inside it are the airframe.
    body_mask_m: tuple[NonNegative, NonNegative, NonNegative] = (0.0, 0.0, 0.0)
    # Azimuth intervals that the airframe occludes, each anticlockwise from start to end.
    blind_azimuths_deg: tuple[tuple[float, float], ...] = ()
    driver: Annotated[str | None, _CONNECTION_SETTING] = None
    address: Annotated[str, _CONNECTION_SETTING] = "127.0.0.1"  # the source of the packets
    # The destination port of the packets.
    port: Annotated[int | None, Field(ge=1, le=65_535), _CONNECTION_SETTING] = None
    metadata: Annotated[str | None, _CONNECTION_SETTING] = None  # Ouster only: path or http:// URL

    @model_validator(mode="after")
    def _check_intervals(self) -> Self:
        if self.lowest_deg > self.highest_deg:
            raise ValueError(
                f"lowest_deg = {self.lowest_deg:g} is above highest_deg = {self.highest_deg:g}"
            )
        if self.min_range_m >= self.max_range_m:
            raise ValueError(
                f"min_range_m = {self.min_range_m:g} must be less than "
                f"max_range_m = {self.max_range_m:g}"
            )
        for start_deg, end_deg in self.blind_azimuths_deg:
            if not 0 < abs(end_deg - start_deg) < 360:
                raise ValueError(
                    f"[{start_deg:g}, {end_deg:g}] in blind_azimuths_deg must span more than 0 "
                    "and less than 360 degrees"
                )
        return self

    def compute_sensor_to_body_rotation(self) -> Floats:
        """Return the (3, 3) rotation matrix."""
        return euler_to_matrix(*np.radians(self.roll_pitch_yaw_deg))

    def compute_visibility_mask(self, azimuth_deg: Floats) -> Bools:
        """Return True for each of the (N,) sensor-frame azimuths that is not occluded."""
        is_visible = np.ones(len(azimuth_deg), bool)
        for start_deg, end_deg in self.blind_azimuths_deg:
            is_visible &= (azimuth_deg - start_deg) % 360 > (end_deg - start_deg) % 360
        return is_visible

    def rays(self, rings: int, columns: int) -> Floats:
        """Return (3, N) sensor-frame unit vectors that sample the unoccluded field of view.

        They form a grid of at most `rings` elevations by `columns` azimuths.
        """
        azimuth_deg = (np.arange(columns) + 0.5) * 360 / columns
        azimuth_deg = azimuth_deg[self.compute_visibility_mask(azimuth_deg)]
        elevation_deg = np.linspace(self.lowest_deg, self.highest_deg, min(rings, self.rings))
        azimuth, elevation = np.radians(np.meshgrid(azimuth_deg, elevation_deg)).reshape(2, -1)
        cos_elevation = np.cos(elevation)
        return np.array(
            [cos_elevation * np.cos(azimuth), cos_elevation * np.sin(azimuth), np.sin(elevation)]
        )


class CameraConfig(Schema):
    """The `[camera]` table: a body-fixed camera whose optical axis is its own forward axis."""

    width: Annotated[int, Field(ge=16, le=4096)] = 320
    height: Annotated[int, Field(ge=16, le=4096)] = 240
    field_of_view_deg: Annotated[float, Field(ge=1, le=170)] = 80.0  # horizontal
    rate_hz: Annotated[float, Field(gt=0, le=125)] = 10.0
    position_m: Vector = (0.0, 0.0, 0.0)  # body frame
    roll_pitch_yaw_deg: Vector = (0.0, 0.0, 0.0)
    latency_s: Annotated[float, Field(ge=0, le=0.5)] = 0.0  # from exposure to arrival of the frame
    lens: CameraIntrinsics | None = None  # None: a pinhole model with `field_of_view_deg`
    calibration: Annotated[str | None, _CONNECTION_SETTING] = None  # a file to read `lens` from
    # A V4L2 device, a URL or a GStreamer pipeline.
    source: Annotated[str | None, _CONNECTION_SETTING] = None

    def with_calibration(self, path: Path) -> Self:
        """Return a copy whose `lens` is read from the calibration file at `path`."""
        return self.model_copy(update={"lens": read_calibration(path, self.width, self.height)})


class LinkConfig(Schema):
    """The `[link]` table: the MAVLink connection to the autopilot."""

    url: str | None = None
    signing_key_file: str | None = None


class MqttConfig(Schema):
    """The `[mqtt]` table: the broker to which telemetry is published."""

    url: str | None = None  # mqtt://HOST:PORT, or mqtts:// for TLS
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # None: trust the system's certificate authorities
    cert_file: str | None = None  # the client certificate, and its key unless `key_file` is set
    key_file: str | None = None


class FlightEnvelope(Schema):
    """The `[bounds]` table: the operating limits that `fly` enforces."""

    range_m: Positive = 1000.0  # maximum distance of a waypoint from home
    lowest_m: Annotated[float, Field(ge=1)] = 1.5  # minimum height of a waypoint above home
    highest_m: Positive = 120.0  # maximum height of a waypoint above home
    # Minimum state of charge. Below it, the vehicle stops and holds its position.
    battery_share: Annotated[float, Field(ge=0, lt=1)] = 0.2


class Vehicle(Schema):
    """A validated vehicle file."""

    version: Literal[1] = 1
    name: str
    radius_m: Positive  # of the bounding sphere
    margin_m: NonNegative = 0.15  # clearance that the safety filter keeps beyond `radius_m`
    delay_s: Annotated[float, Field(ge=0, le=1)] = 0.1  # from a scan until its command takes effect
    limits: VelocityLimits = VelocityLimits()
    response: DynamicsParams = DynamicsParams()
    # An explicit opt-out, so that a missing [lidar] table cannot silently disable obstacle braking.
    no_geometric_brake: bool = False
    lidar: LidarConfig | None = None
    camera: CameraConfig | None = None
    link: Annotated[LinkConfig, _CONNECTION_SETTING] = LinkConfig()
    mqtt: Annotated[MqttConfig, _CONNECTION_SETTING] = MqttConfig()
    bounds: Annotated[FlightEnvelope, Field(exclude=True)] = FlightEnvelope()

    @property
    def required_lidar(self) -> LidarConfig:
        if self.lidar is None:
            raise LgflightError(f"the vehicle {self.name!r} has no [lidar], which this task needs")
        return self.lidar

    @property
    def required_camera(self) -> CameraConfig:
        if self.camera is None:
            raise LgflightError(f"the vehicle {self.name!r} has no [camera], but one is required")
        return self.camera

    @property
    def safety_radius_m(self) -> float:
        """The minimum distance from the body's centre to an obstacle.

        It exceeds the lidar's minimum range, within which an obstacle gives no return.
        """
        min_visible_range_m = self.required_lidar.min_range_m + _RANGE_TOLERANCE_M
        return max(self.radius_m + self.margin_m, min_visible_range_m)

    @property
    def height_band_m(self) -> float:
        """The height difference, up or down, within which a point obstructs level flight."""
        return self.safety_radius_m + _RANGE_TOLERANCE_M

    def linked_to(self, url: str | None, broker_url: str | None = None) -> Self:
        """Return a copy with the MAVLink `url` and the MQTT `broker_url`; None keeps the file's."""
        # The file's credentials must not be sent to a different broker.
        mqtt = MqttConfig(url=broker_url) if broker_url not in (None, self.mqtt.url) else self.mqtt
        link = self.link.model_copy(update={"url": url or self.link.url})
        return self.model_copy(update={"link": link, "mqtt": mqtt})

    def to_toml(self) -> str:
        """Return the vehicle file without its connection settings, which may contain passwords."""
        table = self.model_dump(exclude_none=True) | {"bounds": self.bounds.model_dump()}
        return tomli_w.dumps(table)

    @model_validator(mode="after")
    def _check_sensors(self) -> Self:
        if self.lidar is None and not self.no_geometric_brake:
            raise ValueError(
                "the vehicle has no [lidar]; for camera-only flight, set no_geometric_brake = true"
            )
        if self.lidar and self.no_geometric_brake:
            raise ValueError("no_geometric_brake = true is valid only with no [lidar]")
        for name, sensor in (("lidar", self.lidar), ("camera", self.camera)):
            if sensor and math.hypot(*sensor.position_m) > self.radius_m:
                raise ValueError(
                    f"{name}.position_m = {list(sensor.position_m)} is outside "
                    f"radius_m = {self.radius_m:g}; it must be in metres"
                )
        if self.lidar and max(self.lidar.body_mask_m) > self.radius_m:
            raise ValueError(
                f"lidar.body_mask_m = {list(self.lidar.body_mask_m)} exceeds "
                f"radius_m = {self.radius_m:g}, and would hide obstacles"
            )
        return self


def load_vehicle(name_or_path: Vehicle | str | Path = DEFAULT_VEHICLE) -> Vehicle:
    """Load a shipped vehicle by name, or a vehicle file by path. A `Vehicle` is returned as is.

    Relative paths inside the file are resolved against the file's directory.
    """
    if isinstance(name_or_path, Vehicle):
        return name_or_path
    path = find_config("vehicle", name_or_path)
    vehicle = Vehicle.from_toml(path)
    lidar = vehicle.lidar and _resolve_paths(vehicle.lidar, path, "metadata")
    link = _resolve_paths(vehicle.link, path, "signing_key_file")
    mqtt = _resolve_paths(vehicle.mqtt, path, "password_file", "ca_file", "cert_file", "key_file")
    if (camera := vehicle.camera) and camera.calibration:
        camera = camera.with_calibration(resolve_relative_path(path, camera.calibration))
    return vehicle.model_copy(update={"lidar": lidar, "link": link, "mqtt": mqtt, "camera": camera})


def _resolve_paths[Table: Schema](table: Table, vehicle_path: Path, *keys: str) -> Table:
    """Return a copy of `table` with the paths under `keys` resolved. URLs are left unchanged."""
    resolved_paths = {
        key: str(resolve_relative_path(vehicle_path, value))
        for key in keys
        if (value := getattr(table, key)) and "://" not in value
    }
    return table.model_copy(update=resolved_paths)
