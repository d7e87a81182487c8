"""Plots a point cloud from above, beside an equirectangular map of its 32 sectors."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from lgflight.core.array_types import Floats
from lgflight.core.records import Velocity
from lgflight.perception.range.sectors import FACE_PLANES, SECTOR_RANGE_M
from lgflight.vehicle.config import LidarConfig

_MAX_PLOTTED_POINTS = 60_000
_COLORMAP = colormaps["RdYlBu"].with_extremes(bad="0.82")


def plot_scan(
    points_m: Floats, sectors_m: Floats, command: Velocity | None, lidar: LidarConfig, path: Path
) -> None:
    """Plot (N, 3) sensor-frame `points_m` and (32,) `sectors_m`, which are NaN where unseen."""
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    cloud_axes, sector_axes = figure.subplots(1, 2, width_ratios=(1, 1.9))
    _draw_cloud(cloud_axes, points_m, command, lidar)
    _draw_sectors(sector_axes, sectors_m)
    figure.colorbar(sector_axes.images[0], label="range (m)", shrink=0.85)
    figure.savefig(path, dpi=100)


def _draw_cloud(axes: Axes, points_m: Floats, command: Velocity | None, lidar: LidarConfig) -> None:
    sampled_m = points_m[:: len(points_m) // _MAX_PLOTTED_POINTS + 1]
    points = sampled_m @ lidar.compute_sensor_to_body_rotation().T + lidar.position_m
    ranges = np.linalg.norm(points, axis=1)
    far_first = np.argsort(-ranges)
    forward, left, _ = points[far_first].T
    axes.scatter(
        left, forward, 2, ranges[far_first], cmap=_COLORMAP, vmin=0, vmax=SECTOR_RANGE_M, lw=0
    )
    axes.add_patch(Circle((0, 0), SECTOR_RANGE_M, fill=False, color="white", linestyle=":"))
    axes.plot(0, 0, "w^")
    if command and any(command[:2]):
        tip = command.left_m_s, command.forward_m_s
        axes.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": "lime", "lw": 2})
    limit_m = 1.15 * max(SECTOR_RANGE_M, float(np.median(ranges)) if len(ranges) else 0)
    axes.set(xlim=(limit_m, -limit_m), ylim=(-limit_m, limit_m), aspect="equal", facecolor="0.55")
    axes.set(xlabel="left (m)", ylabel="forward (m)")
    axes.set_title(f"{len(points_m):,} points, and 1 s of the command")


def _draw_sectors(axes: Axes, sectors_m: Floats) -> None:
    azimuth, elevation = np.radians(
        np.meshgrid(np.linspace(180, -180, 900), np.linspace(90, -90, 450))
    )
    cos_elevation = np.cos(elevation)
    rays = np.stack(
        (cos_elevation * np.cos(azimuth), cos_elevation * np.sin(azimuth), np.sin(elevation)),
        axis=-1,
    )
    faces = (rays @ FACE_PLANES.T).argmax(axis=-1)
    extent = (180, -180, -90, 90)
    axes.imshow(sectors_m[faces], _COLORMAP, vmin=0, vmax=SECTOR_RANGE_M, extent=extent)
    edges = (faces != np.roll(faces, 1, axis=0)) | (faces != np.roll(faces, 1, axis=1))
    axes.imshow(np.where(edges, 1.0, np.nan), "gray", vmin=0, vmax=1, extent=extent)

    for (x, y, z), range_m in zip(FACE_PLANES, sectors_m, strict=True):
        up_deg = np.degrees(np.arctan2(z, np.hypot(x, y)))
        left_deg = 0.0 if abs(up_deg) > 80 else np.degrees(np.arctan2(y, x))
        hit = range_m < SECTOR_RANGE_M
        label = f"{range_m:.2f}" if hit else "unseen" if np.isnan(range_m) else "clear"
        has_dark_background = range_m < 0.7 or range_m > 3.3
        label_position = np.clip(left_deg, -168, 168), np.clip(up_deg, -80, 80)
        axes.text(
            *label_position,
            label,
            ha="center",
            va="center",
            size=8,
            color="white" if has_dark_background else "black",
        )
    axes.set(xlabel="azimuth (degrees left of forward)", ylabel="elevation (degrees)")
    axes.set(title="The nearest return in each sector", xticks=range(-180, 181, 60))
