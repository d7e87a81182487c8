"""The horizontal area that a plan's zones allow flight over, in the local frame."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import shapely

from lgflight.core.array_types import Floats
from lgflight.core.errors import LgflightError
from lgflight.mission.plan import GeodeticOrigin, GeofenceZone

GEOFENCE_CLEARANCE_M = 1.0  # from the boundary to any waypoint, and to the vehicle at the start
_PATH_VERTEX_CLEARANCE_M = 2.5  # from the boundary to a vertex of a planned path
_WORLD_HALF_WIDTH_M = 1e5  # of the allowed area before any zone is applied
_SEGMENTS_PER_QUARTER_CIRCLE = 8
_BOUNDARY_SAMPLE_SPACING_M = 0.1
_WALL_RANGE_M = 6.0
_WALL_HEIGHT_OFFSETS_M = np.arange(-1.0, 1.1, 0.5)  # from the vehicle's height
# Node indices in the visibility graph.
_START_NODE = 0
_GOAL_NODE = 1


class Geofence:
    """The area inside every inclusion zone and outside every exclusion zone, as in PX4.

    Implements `core.records.GeofenceProtocol`. Positions are (3,), in the world frame.
    """

    def __init__(self, zones: Sequence[GeofenceZone], origin: GeodeticOrigin) -> None:
        half_width_m = _WORLD_HALF_WIDTH_M
        allowed_area = shapely.box(-half_width_m, -half_width_m, half_width_m, half_width_m)
        for zone in zones:
            polygon = _make_zone_polygon(zone, origin)
            allowed_area = allowed_area & polygon if zone.inclusion else allowed_area - polygon
        self._set_allowed_area(allowed_area)

    def to_bytes(self) -> bytes:
        """Serialise the allowed area as WKB."""
        return shapely.to_wkb(self._allowed_area)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        geofence = cls.__new__(cls)
        geofence._set_allowed_area(shapely.from_wkb(data))
        return geofence

    def _set_allowed_area(self, area: shapely.Geometry) -> None:
        self._allowed_area = area
        self._boundary = area.boundary
        self._inset_area = area.buffer(-GEOFENCE_CLEARANCE_M, join_style="mitre")
        shapely.prepare([self._allowed_area, self._inset_area])
        self._path_vertices_m = shapely.get_coordinates(
            area.buffer(-_PATH_VERTEX_CLEARANCE_M, join_style="mitre")
        )

    def has_clearance(self, position_m: Floats) -> bool:
        """Return whether the position is inside the area by at least `GEOFENCE_CLEARANCE_M`."""
        return bool(shapely.contains_xy(self._inset_area, *position_m[:2]))

    def is_breached(self, position_m: Floats) -> bool:
        return not shapely.contains_xy(self._allowed_area, *position_m[:2])

    def get_boundary_rings_m(self) -> list[Floats]:
        """Return each closed ring of the boundary as (N, 2) points."""
        return list(map(shapely.get_coordinates, shapely.get_parts(self._boundary)))

    def sample_boundary_points(self, position_m: Floats, half_width_m: float) -> Floats:
        """Return (N, 2) points along the boundary, within a square centred on the position."""
        nearby_boundary = shapely.clip_by_rect(
            self._boundary, *position_m[:2] - half_width_m, *position_m[:2] + half_width_m
        )
        return shapely.get_coordinates(
            shapely.segmentize(nearby_boundary, _BOUNDARY_SAMPLE_SPACING_M)
        )

    def sample_wall_points(self, position_m: Floats) -> Floats:
        """Return (3, N) obstacle points that extrude the nearby boundary around this height."""
        boundary_m = self.sample_boundary_points(position_m, _WALL_RANGE_M).T
        heights_m = np.repeat(position_m[2] + _WALL_HEIGHT_OFFSETS_M, boundary_m.shape[1])
        return np.vstack((np.tile(boundary_m, len(_WALL_HEIGHT_OFFSETS_M)), heights_m))

    def find_shortest_path(self, start_m: Floats, goal_m: Floats) -> Floats | None:
        """Return the (K, 2) intermediate vertices of the shortest path, or None if none exists.

        Runs A* on a visibility graph whose edges keep `GEOFENCE_CLEARANCE_M` from the boundary.
        """
        nodes_m = np.vstack((start_m[:2], goal_m[:2], self._path_vertices_m))
        heuristics_m = np.linalg.norm(nodes_m - nodes_m[_GOAL_NODE], axis=1)
        costs_m = np.full(len(nodes_m), np.inf)
        costs_m[_START_NODE] = 0.0
        parents = np.full(len(nodes_m), _START_NODE)
        is_open = np.ones(len(nodes_m), bool)
        while (node := np.where(is_open, costs_m + heuristics_m, np.inf).argmin()) != _GOAL_NODE:
            if not is_open[node] or np.isinf(costs_m[node]):
                return None
            is_open[node] = False
            edges_m = np.stack(np.broadcast_arrays(nodes_m[node], nodes_m), axis=1)
            new_costs_m = costs_m[node] + np.linalg.norm(nodes_m - nodes_m[node], axis=1)
            is_improved = new_costs_m < costs_m
            is_improved[is_improved] = shapely.covers(
                self._inset_area, shapely.linestrings(edges_m[is_improved])
            )
            costs_m[is_improved] = new_costs_m[is_improved]
            parents[is_improved] = node
        reversed_path = []
        while (node := parents[node]) != _START_NODE:
            reversed_path.append(node)
        return nodes_m[reversed_path[::-1]]


def _make_zone_polygon(zone: GeofenceZone, origin: GeodeticOrigin) -> shapely.Polygon:
    vertices_m = origin.geodetic_to_local(zone.corners_deg)
    if zone.radius_m:
        # Inscribe an inclusion circle and circumscribe an exclusion circle, so that the
        # approximation never allows more than the zone does.
        scale = 1 if zone.inclusion else 1 / np.cos(np.pi / 4 / _SEGMENTS_PER_QUARTER_CIRCLE)
        centre = shapely.Point(vertices_m[0])
        return centre.buffer(zone.radius_m * scale, _SEGMENTS_PER_QUARTER_CIRCLE)
    polygon = shapely.Polygon(vertices_m)
    if not polygon.is_valid:
        raise LgflightError("a polygon of the geofence crosses itself")
    return polygon
