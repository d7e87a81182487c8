"""A mission plan as the operator gave it: waypoints and geofence zones."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError

EARTH_RADIUS_M = 6_371_000  # PX4's value


class CoordinateFrame(Enum):
    """The meaning of a waypoint's three coordinates."""

    LOCAL = auto()  # metres east, north and up in PX4's local frame
    ABOVE_HOME = auto()  # latitude, longitude, and metres above home
    ABOVE_MEAN_SEA_LEVEL = auto()  # latitude, longitude, and metres above mean sea level


@dataclass(frozen=True, slots=True)
class Waypoint:
    name: str
    coordinates: tuple[float, float, float]  # NaN keeps the previous waypoint's value
    coordinate_frame: CoordinateFrame = CoordinateFrame.ABOVE_HOME
    uses_home_position: bool = False  # instead of the latitude and longitude
    climb_only: bool = False  # a vehicle that is already higher does not descend
    wait_s: float = 0.0  # after arrival
    speed_m_s: float = math.inf  # the maximum on the leg that ends here


@dataclass(frozen=True, slots=True)
class GeofenceZone:
    """A polygon or, if `radius_m` is nonzero, a circle centred on its only vertex."""

    corners_deg: Floats  # (N, 2) latitude and longitude
    inclusion: bool  # true if the vehicle must stay inside, false if outside
    radius_m: float = 0.0


@dataclass(frozen=True, slots=True)
class MissionPlan:
    waypoints: tuple[Waypoint, ...]
    zones: tuple[GeofenceZone, ...] = ()
    # Plan items that do not move the vehicle, and are not executed.
    skipped_items: tuple[str, ...] = ()

    @property
    def is_local(self) -> bool:
        """Whether the plan can be flown without a geodetic origin."""
        return not self.zones and all(
            waypoint.coordinate_frame == CoordinateFrame.LOCAL for waypoint in self.waypoints
        )


@dataclass(frozen=True, slots=True)
class GeodeticOrigin:
    """A reference point known in both local and geodetic coordinates."""

    position_m: Floats  # (3,) world frame
    latitude_deg: float
    longitude_deg: float
    altitude_m: float  # above mean sea level

    def geodetic_to_local(self, coordinates_deg: Floats) -> Floats:
        """Convert (..., 2) latitudes and longitudes to (..., 2) metres east and north.

        Uses the azimuthal equidistant projection centred on this origin.
        """
        latitude_rad = np.radians(coordinates_deg[..., 0])
        longitude_offset_rad = np.radians(coordinates_deg[..., 1] - self.longitude_deg)
        sin_latitude, cos_latitude = np.sin(latitude_rad), np.cos(latitude_rad)
        origin_latitude_rad = math.radians(self.latitude_deg)
        sin_origin, cos_origin = math.sin(origin_latitude_rad), math.cos(origin_latitude_rad)
        # The unit vector from the Earth's centre to each point, in the origin's tangent frame.
        east = cos_latitude * np.sin(longitude_offset_rad)
        north = cos_origin * sin_latitude - sin_origin * cos_latitude * np.cos(longitude_offset_rad)
        up = sin_origin * sin_latitude + cos_origin * cos_latitude * np.cos(longitude_offset_rad)
        central_angle_rad = np.arctan2(np.hypot(east, north), up)
        scale_m = EARTH_RADIUS_M / np.sinc(central_angle_rad / np.pi)
        return np.stack([east * scale_m, north * scale_m], axis=-1) + self.position_m[:2]


def validate_latitude_longitude(latitude_deg: float, longitude_deg: float, source: str) -> None:
    """Raise if either angle is out of range. `source` names the input in the error message."""
    if not (abs(latitude_deg) <= 90 and abs(longitude_deg) <= 180):
        raise LgflightError(
            f"{source}: {latitude_deg}, {longitude_deg} is no latitude and longitude; "
            "their magnitudes must be at most 90 and 180 degrees"
        )
