"""Records and scores one flight by its ground truth."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from lgflight.core.array_types import Floats, Struct
from lgflight.core.jit import kernel
from lgflight.core.records import TICK_S, Decision, Detections, Leg, State
from lgflight.core.step_record import StepRecord
from lgflight.mission.protocol import Mission
from lgflight.mission.waypoint_sequencer import NO_PROGRESS_TIMEOUT_S, WaypointSequencer
from lgflight.sim.world import Outcome, World, compute_clearance, compute_outcome

GOAL_RADIUS_M = 1.0
NO_GOAL_RADIUS_M = -1.0  # no position is within it, so the outcome is never SUCCESS
_CHECK_PERIOD_S = 0.02
_MIN_PATH_LENGTH = 3  # points: enough to compute an acceleration


class ColoredShapes(NamedTuple):
    """What a rendering simulator shows in place of a world's static obstacles."""

    shapes: Struct  # (N,) OBSTACLE_DTYPE
    colors: Floats  # (N, 3) sRGB, from 0 to 1


@dataclass(slots=True)
class Episode:
    """One flight through a world. Its outcome is the first terminal event.

    This class suffices for a task with a lidar and a goal. A task with a camera overrides
    `simulate_camera`, and sets `has_target` or `renders_frames`.
    """

    has_target: ClassVar[bool] = False  # the vehicle follows `get_target_position`, not a goal
    renders_frames: ClassVar[bool] = False  # `detections` holds a frame

    world: World
    radius_m: float
    path: list[tuple[float, ...]] = field(default_factory=list)  # time, then true world position
    decisions: list[Decision] = field(default_factory=list)
    outcome: Outcome = Outcome.FLYING
    end_time_s: float = math.nan
    goal_radius_m: float = GOAL_RADIUS_M
    detections: Detections | None = None  # the latest output of `simulate_camera`
    render_enabled: bool = True  # False if the simulator renders the frames itself
    abort_reason: str | None = None

    @property
    def is_done(self) -> bool:
        return self.outcome != Outcome.FLYING and len(self.path) >= _MIN_PATH_LENGTH

    @property
    def outcome_name(self) -> str:
        return self.outcome.name.lower()

    @property
    def effective_speed_m_s(self) -> float:
        """The straight-line distance to the goal over the time taken, for a success."""
        distance_m = math.dist(self.world.episode_spec["start"], self.world.episode_spec["goal"])
        return max(distance_m - GOAL_RADIUS_M, 0.0) / max(self.end_time_s, _CHECK_PERIOD_S)

    def make_mission(self, leg: Leg, state: State) -> Mission:
        """Return the mission that flies the world's `leg` from `state`, as `fly` would."""
        timeout_s = math.inf if self.has_target else NO_PROGRESS_TIMEOUT_S
        return WaypointSequencer.from_leg(leg, state.position_m, timeout_s)

    def can_start(self, true_state: State) -> bool:
        """Return whether `lgflight sim`, whose vehicle starts on the ground, may start the time."""
        return True

    def simulate_camera(self, time_s: float, true_state: State) -> None:
        """Update `detections`, once a tick. Before the episode starts, `time_s` stays zero."""

    def get_target_position(self, time_s: float) -> Floats:
        """Return the target's (3,) world position. Required if `has_target`."""
        raise NotImplementedError

    def build_colored_shapes(self) -> ColoredShapes | None:
        """Return coloured shapes, or None to show the static obstacles in the default colour."""
        return None

    def record_ground_truth(self, time_s: float, true_state: State) -> None:
        """Record one tick. `true_state` is in the world's frame, and on the vehicle's clock."""
        self.record_position(time_s, true_state.position_m)
        self.simulate_camera(time_s, true_state)

    def record_step(self, step: StepRecord) -> None:
        self.decisions.append(step.decision)

    def record_position(self, time_s: float, position_m: Floats) -> None:
        # Rounded as in a trajectory file, so that scoring that file gives the same outcome.
        self.path.append(tuple(np.round((time_s, *position_m), 4).tolist()))
        if self.outcome == Outcome.FLYING and len(self.path) > 1:
            outcome, self.end_time_s = _find_first_outcome(
                self.world.episode_spec,
                self.world.obstacles,
                np.array(self.path[-2:]),
                self.radius_m,
                self.goal_radius_m,
            )
            self.outcome = Outcome(outcome)

    def record_contact(self, time_s: float) -> None:
        """Record a collision that the simulator reports, with something not in the world."""
        if self.outcome == Outcome.FLYING:
            self.outcome, self.end_time_s = Outcome.COLLISION, time_s

    def record_timeout(self) -> None:
        """End the episode at its latest point, unless it has an outcome."""
        if self.outcome == Outcome.FLYING:
            self.outcome, self.end_time_s = Outcome.TIMEOUT, self.path[-1][0]

    def abort(self, reason: str) -> None:
        """Rule out success, since the flight loop has ended the mission. Recording continues."""
        if self.outcome == Outcome.FLYING and self.abort_reason is None:
            self.abort_reason, self.goal_radius_m = reason, NO_GOAL_RADIUS_M


def warm_up_episode(episode: Episode) -> None:
    """Compile the kernels of an episode that is then discarded.

    In flight, the simulated sensors would be silent while they compiled.
    """
    start_m = episode.world.episode_spec["start"]
    for time_s in (0.0, TICK_S):
        episode.record_ground_truth(time_s, State(time_s, start_m.copy(), np.zeros(3), np.zeros(3)))


def compute_goal_metrics(episodes: Sequence[Episode]) -> dict[str, float | None]:
    """Return each outcome's rate, the successes' mean effective speed and the intervention rate."""
    final_outcomes = (outcome for outcome in Outcome if outcome != Outcome.FLYING)
    speeds_m_s = [
        episode.effective_speed_m_s for episode in episodes if episode.outcome == Outcome.SUCCESS
    ]
    return {
        "episodes": len(episodes),
        **compute_outcome_rates(episodes, *final_outcomes),
        "pace_m_s": round(float(np.mean(speeds_m_s)), 2) if speeds_m_s else None,
        "guarded_ticks": compute_intervention_rate(episodes),
    }


def compute_outcome_rates(episodes: Sequence[Episode], *outcomes: Outcome) -> dict[str, float]:
    counts = Counter(episode.outcome for episode in episodes)
    return {outcome.name.lower(): round(counts[outcome] / len(episodes), 4) for outcome in outcomes}


def compute_intervention_rate(episodes: Sequence[Episode]) -> float:
    """Return the fraction of ticks on which the safety filter overruled the policy."""
    overruled = [decision.overruled for episode in episodes for decision in episode.decisions]
    return round(float(np.mean(overruled or [False])), 4)


@kernel
def _find_first_outcome(
    episode_spec: Struct, obstacles: Struct, segment: Floats, radius_m: float, goal_radius_m: float
) -> tuple[int, float]:
    """Return the first Outcome, and its time, between the (2, 4) path points of `segment`."""
    start_s, end_s = segment[0, 0], segment[1, 0]
    point_m = np.empty(3)
    first_step = math.ceil(start_s / _CHECK_PERIOD_S - 1e-6)
    last_step = int(end_s / _CHECK_PERIOD_S + 1e-6)
    for step in range(first_step, last_step + 1):
        time_s = step * _CHECK_PERIOD_S
        fraction = (time_s - start_s) / (end_s - start_s)
        for axis in range(3):
            displacement_m = segment[1, axis + 1] - segment[0, axis + 1]
            point_m[axis] = segment[0, axis + 1] + fraction * displacement_m
        clearance_m = compute_clearance(obstacles, point_m, time_s, radius_m) - radius_m
        outcome = compute_outcome(episode_spec, point_m, time_s, clearance_m, goal_radius_m)
        if outcome != Outcome.FLYING.value:
            return outcome, time_s
    return Outcome.FLYING.value, math.nan
