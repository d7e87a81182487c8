"""Animation of a `corridor` episode: camera image, segmentation, command and trajectory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lgflight.core.array_types import Pixels
from lgflight.core.step_record import StepRecord, command_to_velocity
from lgflight.perception.vision.segmentation import PALETTE, SemanticClass
from lgflight.tasks.corridor.episode import CorridorEpisode
from lgflight.tasks.corridor.world import HALF_WIDTH_M, LENGTH_M
from lgflight.visualization.animation import Animation
from lgflight.visualization.trajectory_plot import make_obstacle_patch

_TICKS_PER_FRAME = 2
_FRAME_DURATION_MS = 100
_ARROW_SCALE = 0.08  # fraction of the image's side per m/s


def animate_corridor_episode(
    episode: CorridorEpisode, steps: Sequence[StepRecord], path: Path
) -> None:
    """Write a GIF at twice real time to `path`."""
    figure = Figure(figsize=(8.0, 4.2), dpi=80, layout="constrained")
    axes = figure.subplot_mosaic("cv;aa", height_ratios=(4, 1))
    camera_axes, processed_axes, map_axes = axes["c"], axes["v"], axes["a"]
    camera_image, processed_image = (
        panel.imshow([[0]], extent=(0, 1, 0, 1), aspect=0.75)
        for panel in (camera_axes, processed_axes)
    )
    arrow = processed_axes.arrow(0.5, 0.05, 0, 0, width=0.012, color="white")
    time_title, action_title = (
        camera_axes.set_title(" ", loc="left"),
        processed_axes.set_title(" ", loc="left"),
    )
    legend_handles = [
        Patch(color=PALETTE[label] / 255, label=label.name.lower()) for label in SemanticClass
    ]
    figure.legend(
        handles=legend_handles,
        loc="outside upper right",
        ncols=len(legend_handles),
        fontsize="small",
    )
    camera_axes.set_axis_off()
    processed_axes.set_axis_off()
    for obstacle in episode.world.obstacles:
        map_axes.add_patch(make_obstacle_patch(obstacle)).set(
            color=PALETTE[SemanticClass.PILLAR] / 255, lw=0
        )
    map_axes.set(xlim=(-2, LENGTH_M), ylim=(-HALF_WIDTH_M, HALF_WIDTH_M), xlabel="m", yticks=[])
    (trajectory,) = map_axes.plot([], [], "o-", markevery=[-1], ms=4)

    animation = Animation(
        figure, (camera_image, processed_image, arrow, time_title, action_title, trajectory)
    )
    path_m = np.array(episode.path)
    steps = [step for step in steps if step.sighting]
    for step in steps[::_TICKS_PER_FRAME]:
        if (sighting := step.sighting) and sighting.frame and sighting.processed_image is not None:
            time_s = step.now_s - steps[0].now_s
            forward, left, *_ = command_to_velocity(step.decision.command)
            camera_image.set_data(sighting.frame.pixels)
            processed_image.set_data(_colorize_labels(sighting.processed_image))
            arrow.set_data(dx=-left * _ARROW_SCALE, dy=forward * _ARROW_SCALE)
            time_title.set_text(f"{time_s:.0f} s, {step.state.speed_m_s:.1f} m/s")
            action_title.set_text(
                ", ".join(filter(None, (step.decision.action, *step.decision.reasons)))
            )
            trajectory.set_data(path_m[path_m[:, 0] <= time_s, 1:3].T)
            animation.add_frame()
    animation.save(path, _FRAME_DURATION_MS, color_count=128)


def _colorize_labels(image: Pixels) -> Pixels:
    return PALETTE[image] if image.ndim == 2 else image
