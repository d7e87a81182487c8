"""Plots trajectories from above, beside their speed and altitude over time."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, Rectangle

from lgflight.core.array_types import Struct
from lgflight.sim.episode import GOAL_RADIUS_M, Episode
from lgflight.sim.world import BOX

_LEVEL_OBSTACLE_COLOR = "0.3"  # an obstacle at the altitude flown
_OTHER_OBSTACLE_COLOR = "0.78"
_OVERRULED_COLOR = "tab:orange"
_PATH_COLORS = ("tab:blue", "tab:red", "tab:purple", "tab:brown")


def plot_trajectories(episodes: Mapping[str, Episode], path: Path) -> None:
    """Plot up to four labelled episodes of one world. For one, mark the overruled ticks."""
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    panels = figure.subplot_mosaic([["map", "speed"], ["map", "height"]], width_ratios=(1.5, 1))
    first, *others = episodes.values()
    _draw_world(panels["map"], first)
    for (label, episode), colour in zip(
        episodes.items(), _PATH_COLORS[: len(episodes)], strict=True
    ):
        time_s, east, north, up = trajectory = np.array(episode.path).T
        speed_m_s = np.linalg.norm(np.gradient(trajectory[1:], time_s, axis=1), axis=0)
        panels["map"].plot(east, north, "o-", markevery=[0], color=colour, lw=2, label=label)
        panels["speed"].plot(time_s, speed_m_s, color=colour)
        panels["height"].plot(time_s, up, color=colour)
    if not others:
        ticks = zip(first.path, first.decisions, strict=False)
        overruled_points = np.array(
            [point for point, decision in ticks if decision.overruled]
        ).reshape(-1, 4)
        panels["map"].plot(
            *overruled_points[:, 1:3].T,
            ".",
            color=_OVERRULED_COLOR,
            label="the safety filter acted",
        )

    panels["speed"].set(ylabel="speed (m/s)", ylim=(0, None))
    heights_m = first.world.episode_spec["fence"][:, 2]
    panels["height"].set(xlabel="time (s)", ylabel="height (m)", ylim=heights_m)
    handles = [
        *panels["map"].get_legend_handles_labels()[0],
        Patch(color=_LEVEL_OBSTACLE_COLOR, label="obstacle at the height flown"),
        Patch(color=_OTHER_OBSTACLE_COLOR, label="above or below it"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    titles = (
        (f"{label}: " if others else "") + _format_outcome(episode)
        for label, episode in episodes.items()
    )
    figure.suptitle(";   ".join(titles))
    figure.savefig(path, dpi=100)


def _format_outcome(episode: Episode) -> str:
    return f"{episode.outcome_name.replace('_', ' ')} after {episode.end_time_s:.1f} s"


def _draw_world(axes: Axes, episode: Episode) -> None:
    spec, trajectory = episode.world.episode_spec, np.array(episode.path)[:, 1:]
    for obstacle in episode.world.obstacles:
        closest_point_m = trajectory[
            np.linalg.norm(trajectory[:, :2] - obstacle["centre"][:2], axis=1).argmin()
        ]
        vertical_clearance_m = (
            abs(obstacle["centre"][2] - closest_point_m[2]) - obstacle["half_size"][2]
        )
        patch = make_obstacle_patch(obstacle)
        patch.set(
            color=_LEVEL_OBSTACLE_COLOR
            if vertical_clearance_m < episode.radius_m
            else _OTHER_OBSTACLE_COLOR,
            lw=0,
        )
        axes.add_patch(patch)
    axes.add_patch(
        Circle(spec["goal"][:2], GOAL_RADIUS_M, color="tab:green", alpha=0.4, label="goal")
    )
    axes.set(xlim=spec["fence"][:, 0], ylim=spec["fence"][:, 1], aspect="equal")
    axes.set(xlabel="east (m)", ylabel="north (m)")


def make_obstacle_patch(obstacle: Struct) -> Patch:
    (east, north, _), (half_x, half_y, _) = obstacle["centre"], obstacle["half_size"]
    if obstacle["shape"] != BOX:
        return Circle((east, north), half_x)
    corner, angle = (east - half_x, north - half_y), math.degrees(obstacle["yaw"])
    return Rectangle(corner, 2 * half_x, 2 * half_y, angle=angle, rotation_point="center")
