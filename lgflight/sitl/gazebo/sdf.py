"""Builds the SDF text of the vehicle, its world and its obstacles."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from xml.etree import ElementTree

import numpy as np

from lgflight.autopilot.mavlink.ground_truth import DEFAULT_HOME_POSITION
from lgflight.core.array_types import Floats, Pixels, Struct
from lgflight.core.errors import LgflightError
from lgflight.core.files import DATA_DIRECTORY, check_file
from lgflight.core.records import TICK_S
from lgflight.sim.world import BOX, CYLINDER
from lgflight.vehicle.config import CameraConfig, LidarConfig, Vehicle

SDF_DIRECTORY = DATA_DIRECTORY / "sitl" / "gazebo"
DEFAULT_WORLD_PATH = SDF_DIRECTORY / "field.sdf"
VEHICLE_MODEL_NAME = "lgflight"  # the vehicle's name in Gazebo, and the root of its topics
GROUND_TRUTH_PERIOD_S = 0.02
MAX_SDF_SIZE_MB = 20

# Forward and left in metres, and the spin direction from above, in PX4's motor order.
_ROTORS = (
    (0.174, -0.174, "ccw"),
    (-0.174, 0.174, "ccw"),
    (0.174, 0.174, "cw"),
    (-0.174, -0.174, "cw"),
)
_TILE_THICKNESS_M = 0.05  # enough to avoid z-fighting
_FIXED_COLOUR = "0.55 0.55 0.6"
_MOVING_COLOUR = "0.9 0.45 0.1"


def get_primary_sensor_topic(vehicle: Vehicle) -> str:
    """Return the topic of the sensor whose data triggers each control step."""
    return f"/{VEHICLE_MODEL_NAME}/{'lidar/points' if vehicle.lidar else 'camera'}"


def build_world_sdf(
    path: Path, vehicle: Vehicle, speed: float, spawn_position_m: Sequence[float] = (0.0, 0.0)
) -> tuple[str, str]:
    """Return the name and the SDF of the world in `path`, with the vehicle and PX4's systems added.

    The vehicle stands on the ground at `spawn_position_m`, east and north.
    """
    root, world = _read_world(path)
    systems = _render_template(
        "systems",
        speed=speed,
        latitude_deg=DEFAULT_HOME_POSITION[0],
        longitude_deg=DEFAULT_HOME_POSITION[1],
    )
    for system in ElementTree.fromstring(systems):
        for existing in world.findall(system.tag):
            if _get_system_name(existing) == _get_system_name(system):
                world.remove(existing)
        world.append(system)
    world.append(ElementTree.fromstring(_build_vehicle_model(vehicle, spawn_position_m)))
    return world.attrib["name"], ElementTree.tostring(root, "unicode")


def build_obstacle_model(obstacles: Struct) -> str:
    """Return a model of (M,) OBSTACLE_DTYPE `obstacles`, with visuals but no collision geometry.

    The scored sphere encloses the vehicle, so an episode ends before any contact could occur.
    """
    return _build_visual_model(map(_build_obstacle_visual, obstacles))


def build_colored_obstacle_model(boxes: Struct, colours: Floats) -> str:
    """Return a model as `build_obstacle_model` does, with (M, 3) linear RGB `colours`."""
    return _build_visual_model(
        map(_build_obstacle_visual, boxes, map(_format_numbers, colours), strict=True)
    )


def build_marker_model(cells: Pixels, side_m: float) -> str:
    """Return a model of (N, N) black and white `cells` on the ground, with a white border."""
    cell_m, centre_index = side_m / len(cells), (len(cells) - 1) / 2
    black_tiles = (
        _build_tile(
            (column - centre_index) * cell_m,
            (centre_index - row) * cell_m,
            2 * _TILE_THICKNESS_M,
            cell_m,
            "0 0 0",
        )
        for row, column in np.argwhere(cells == 0)
    )
    return _build_visual_model(
        [_build_tile(0.0, 0.0, _TILE_THICKNESS_M, side_m + 2 * cell_m, "1 1 1"), *black_tiles]
    )


def _build_tile(east_m: float, north_m: float, top_m: float, side_m: float, colour: str) -> str:
    shape = f"<box><size>{_format_numbers((side_m, side_m, top_m))}</size></box>"
    return _build_visual((east_m, north_m, top_m / 2, 0, 0, 0), shape, colour)


def _build_visual_model(visual_bodies: Iterable[str]) -> str:
    visuals = "".join(
        f'<visual name="{index}">{visual_body}</visual>'
        for index, visual_body in enumerate(visual_bodies)
    )
    body = f'<static>true</static><link name="link">{visuals}</link>'
    return f'<sdf version="1.9"><model name="scenery">{body}</model></sdf>'


def _read_world(path: Path) -> tuple[ElementTree.Element, ElementTree.Element]:
    check_file(path, MAX_SDF_SIZE_MB)
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise LgflightError(f"{path}: not valid XML: {error}") from None
    worlds = root.findall("world[@name]")
    if len(worlds) != 1:
        raise LgflightError(f"{path}: must hold one <world> with a name, and holds {len(worlds)}")
    for previous_vehicle in worlds[0].findall(f"model[@name='{VEHICLE_MODEL_NAME}']"):
        worlds[0].remove(previous_vehicle)
    return root, worlds[0]


def _get_system_name(element: ElementTree.Element) -> str:
    """Return a plugin's class name without its namespace, or any other element's tag."""
    return element.get("name", "").rpartition("::")[2] if element.tag == "plugin" else element.tag


def _build_vehicle_model(vehicle: Vehicle, spawn_position_m: Sequence[float]) -> str:
    lidar, camera, radius_m = vehicle.lidar, vehicle.camera, vehicle.radius_m
    rotors = (
        _render_template("rotor", number=number, forward=forward, left=left, direction=direction)
        for number, (forward, left, direction) in enumerate(_ROTORS)
    )
    return _render_template(
        "vehicle",
        name=VEHICLE_MODEL_NAME,
        pose=_format_numbers((*spawn_position_m, 0.5 * radius_m, 0, 0, 0)),
        # The rotor guard and the landing gear just fit inside the vehicle's sphere.
        guard_radius=0.96 * radius_m,
        guard_height=0.5 * radius_m,
        feet_size=_format_numbers((1.2 * radius_m, 1.2 * radius_m, radius_m)),
        truth_rate=1 / GROUND_TRUTH_PERIOD_S,
        lidar=_build_lidar_sensor(lidar) if lidar else "",
        # With no lidar, each image triggers a control step.
        camera=_build_camera_sensor(camera, camera.rate_hz if lidar else 1 / TICK_S)
        if camera
        else "",
        rotors="".join(rotors),
    )


def _build_lidar_sensor(lidar: LidarConfig) -> str:
    return _render_template(
        "lidar",
        name=VEHICLE_MODEL_NAME,
        pose=_format_mount_pose(lidar),
        rate=1 / TICK_S,
        columns=lidar.columns,
        last_azimuth=math.pi * (1 - 1 / lidar.columns),
        rings=lidar.rings,
        lowest=math.radians(lidar.lowest_deg),
        highest=math.radians(lidar.highest_deg),
        min_range=max(lidar.min_range_m, 0.05),  # a renderer needs a near plane
        max_range=lidar.max_range_m,
        range_noise=lidar.noise_m,
    )


def _build_camera_sensor(camera: CameraConfig, rate_hz: float) -> str:
    return _render_template(
        "camera",
        name=VEHICLE_MODEL_NAME,
        pose=_format_mount_pose(camera),
        rate=rate_hz,
        field_of_view=math.radians(camera.field_of_view_deg),
        width=camera.width,
        height=camera.height,
    )


def _build_obstacle_visual(obstacle: Struct, colour: str | None = None) -> str:
    radius, _, half_height = obstacle["half_size"]
    if obstacle["shape"] == BOX:
        shape = f"<box><size>{_format_numbers(2 * obstacle['half_size'])}</size></box>"
    elif obstacle["shape"] == CYLINDER:
        shape = f"<cylinder><radius>{radius}</radius><length>{2 * half_height}</length></cylinder>"
    else:
        shape = f"<sphere><radius>{radius}</radius></sphere>"
    colour = colour or (_MOVING_COLOUR if obstacle["reversal_interval"] else _FIXED_COLOUR)
    return _build_visual((*obstacle["centre"], 0, 0, obstacle["yaw"]), shape, colour)


def _build_visual(pose: Iterable[float], shape: str, colour: str) -> str:
    return (
        f"<pose>{_format_numbers(pose)}</pose>"
        f"<geometry>{shape}</geometry>"
        f"<material><ambient>{colour}</ambient><diffuse>{colour}</diffuse></material>"
    )


def _format_mount_pose(sensor: LidarConfig | CameraConfig) -> str:
    return _format_numbers((*sensor.position_m, *np.radians(sensor.roll_pitch_yaw_deg)))


def _format_numbers(values: Iterable[float]) -> str:
    return " ".join(str(float(value)) for value in values)


def _render_template(template: str, **values: object) -> str:
    return Template((SDF_DIRECTORY / f"{template}.sdf").read_text(encoding="utf-8")).substitute(
        values
    )
