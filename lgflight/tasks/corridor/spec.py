"""The `TaskSpec` of `corridor`."""

import math
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING

from lgflight.core.check_result import CheckResult
from lgflight.core.records import State
from lgflight.mission.plan import GeodeticOrigin, MissionPlan, Waypoint
from lgflight.policy.bundle import Bundle
from lgflight.tasks.corridor.baselines import make_ahead_baseline
from lgflight.tasks.corridor.compatibility import load_corridor_config
from lgflight.tasks.corridor.config import NAME, CorridorConfig
from lgflight.tasks.corridor.pilot import CorridorPilot
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.waypoint_spec import WaypointTaskSpec
from lgflight.vehicle.config import FlightEnvelope, Vehicle

if TYPE_CHECKING:
    from lgflight.tasks.corridor.evaluation import CorridorEvaluation
    from lgflight.tasks.corridor.training import CorridorTraining


class CorridorTask(WaypointTaskSpec):
    name = NAME
    default_vehicle = "x500-corridor"
    default_px4_vehicle = "sih-corridor"
    baselines = MappingProxyType({"ahead": make_ahead_baseline})
    mission_option_names = frozenset({"goal", "goal_lat_lon"})
    requires_camera_frames = True

    def load_evaluation(self) -> CorridorEvaluation:
        from lgflight.tasks.corridor.evaluation import CorridorEvaluation

        return CorridorEvaluation()

    def load_training(self) -> CorridorTraining:
        from lgflight.tasks.corridor.training import CorridorTraining

        return CorridorTraining()

    def load_config(self, bundle: Bundle) -> CorridorConfig:
        return load_corridor_config(bundle)

    def make_pilot(self, bundle: Bundle, vehicle: Vehicle, options: PilotOptions) -> CorridorPilot:
        return CorridorPilot(bundle, vehicle, use_safety_filter=options.use_safety_filter)

    def make_goal_plan(self, goal: Waypoint) -> MissionPlan:
        """Reach the goal's altitude first, since the whole corridor is flown at it."""
        above_start = replace(goal, coordinates=(math.nan, math.nan, goal.coordinates[2]))
        return MissionPlan((above_start, goal))

    def check_mission(
        self,
        request: MissionPlan,
        state: State,
        home: GeodeticOrigin | None,
        envelope: FlightEnvelope,
    ) -> CheckResult:
        CorridorPilot.check_leg(self.make_mission(request, state, home, envelope).segments[-1].leg)
        return super().check_mission(request, state, home, envelope)
