"""Animation of a `track` episode: a top view beside the camera image."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from lgflight.core.array_types import Floats, Pixels
from lgflight.tasks.track.buildings import compute_occlusion_mask
from lgflight.tasks.track.episode import TrackEpisode
from lgflight.visualization.animation import Animation
from lgflight.visualization.trajectory_plot import make_obstacle_patch

_FRAME_COUNT = 100
_FRAME_DURATION_MS = 100
_VEHICLE_COLOR = "tab:blue"
_TARGET_COLOR = "tab:red"
_IMAGE_COLUMNS = 160
_GROUND_TILE_M = 10.0
# RGB: the two ground tiles, the sky and the buildings.
_PALETTE = np.array([(163, 190, 140), (180, 203, 156), (190, 215, 240), (120, 120, 128)], np.uint8)
_SKY_INDEX = 2
_BUILDING_INDEX = 3


def animate_track_episode(episode: TrackEpisode, path: Path) -> None:
    """Write a GIF of about 10 s to `path`."""
    figure = Figure(figsize=(9.6, 4.0), dpi=80, layout="constrained")
    map_axes, camera_axes = figure.subplots(1, 2, width_ratios=(1, 1.25))
    times_s = np.array(episode.path)[: len(episode.ground_truth_states), 0]
    vehicle_path_m = np.array([state.position_m[:2] for state in episode.ground_truth_states])
    target_path_m = np.array([episode.get_target_position(time_s)[:2] for time_s in times_s])
    _draw_map(map_axes, episode, np.vstack((vehicle_path_m, target_path_m)))
    width, height = episode.camera.size_px
    camera_axes.set(xlabel="the camera's view (px)")

    footprint = map_axes.add_patch(
        Polygon([(0, 0)], color=_VEHICLE_COLOR, alpha=0.12, label="in the frame")
    )
    (vehicle_line,) = map_axes.plot(
        [], [], "o-", color=_VEHICLE_COLOR, markevery=[-1], label="vehicle"
    )
    (target_line,) = map_axes.plot(
        [], [], "o-", color=_TARGET_COLOR, markevery=[-1], lw=1, ms=4, label="target"
    )
    image = camera_axes.imshow(np.zeros((1, 1, 3)), extent=(0, width, height, 0))
    (centre_marker,) = camera_axes.plot(*episode.camera.centre_px, "k+", ms=18)
    (target_marker,) = camera_axes.plot(
        [], [], "o", color=_TARGET_COLOR, scalex=False, scaley=False
    )
    title = camera_axes.set_title(" ", loc="left")
    map_axes.legend(loc="upper left", fontsize="small")
    animation = Animation(
        figure, (footprint, vehicle_line, target_line, image, centre_marker, target_marker, title)
    )
    errors_px = episode.errors_px

    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
    for tick in np.unique(np.linspace(0, len(times_s) - 1, _FRAME_COUNT).astype(int)):
        corners_m = episode.camera.backproject_to_ground(
            episode.ground_truth_states[tick], corners, 0.0
        )
        footprint.set_xy(np.where(np.isfinite(corners_m), corners_m, vehicle_path_m[tick]))
        vehicle_line.set_data(vehicle_path_m[: tick + 1].T)
        target_line.set_data(target_path_m[: tick + 1].T)
        image.set_data(_render_camera_image(episode, tick))
        target_marker.set_data(episode.target_pixels[tick][:, None])
        target_marker.set_fillstyle("full" if episode.in_view[tick] else "none")
        status = (
            f"{errors_px[tick]:.0f} px from the middle" if episode.in_view[tick] else "out of view"
        )
        title.set_text(f"{times_s[tick]:.0f} s: {status}")
        animation.add_frame()
    animation.save(path, _FRAME_DURATION_MS, color_count=64)


def _draw_map(axes: Axes, episode: TrackEpisode, positions_m: Floats) -> None:
    centre_m = (positions_m.min(axis=0) + positions_m.max(axis=0)) / 2
    half_extent_m = np.ptp(positions_m, axis=0).max() / 2 + episode.world.episode_spec["start"][2]
    for building in episode.world.obstacles:
        axes.add_patch(make_obstacle_patch(building)).set(
            color=_PALETTE[_BUILDING_INDEX] / 255, lw=0
        )
    east_m, north_m = centre_m[:, None] + (-half_extent_m, half_extent_m)
    axes.set(xlim=east_m, ylim=north_m, aspect="equal", xlabel="east (m)", ylabel="north (m)")


def _render_camera_image(episode: TrackEpisode, tick: int) -> Pixels:
    """Render a low-resolution camera image of checkerboard ground and the buildings."""
    state, (width, height) = episode.ground_truth_states[tick], episode.camera.size_px
    steps_px = np.arange(0.5, max(width, height) / width * _IMAGE_COLUMNS) * width / _IMAGE_COLUMNS
    grid = np.stack(np.meshgrid(steps_px[steps_px < width], steps_px[steps_px < height]), axis=2)
    ground_points_m = episode.camera.backproject_to_ground(state, grid.reshape(-1, 2), 0.0)
    color_indices = np.nan_to_num(
        np.floor(ground_points_m / _GROUND_TILE_M).sum(axis=1) % 2, nan=_SKY_INDEX
    ).astype(int)
    color_indices[
        compute_occlusion_mask(episode.world.obstacles, state.position_m, ground_points_m)
    ] = _BUILDING_INDEX
    return _PALETTE[color_indices].reshape(*grid.shape[:2], 3)
