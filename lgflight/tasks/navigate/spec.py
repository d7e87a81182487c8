"""The `TaskSpec` of `navigate`."""

from types import MappingProxyType
from typing import TYPE_CHECKING

from lgflight.policy.bundle import Bundle
from lgflight.tasks.navigate.baselines import make_random_baseline, make_straight_baseline
from lgflight.tasks.navigate.compatibility import load_navigate_config
from lgflight.tasks.navigate.config import NAME, NavigateConfig
from lgflight.tasks.navigate.pilot import NavigatePilot
from lgflight.tasks.options import PilotOptions
from lgflight.tasks.waypoint_spec import WaypointTaskSpec
from lgflight.vehicle.config import Vehicle

if TYPE_CHECKING:
    from lgflight.tasks.navigate.evaluation import NavigateEvaluation
    from lgflight.tasks.navigate.training import NavigateTraining


class NavigateTask(WaypointTaskSpec):
    name = NAME
    baselines = MappingProxyType(
        {"straight": make_straight_baseline, "random": make_random_baseline}
    )

    def load_evaluation(self) -> NavigateEvaluation:
        from lgflight.tasks.navigate.evaluation import NavigateEvaluation

        return NavigateEvaluation()

    def load_training(self) -> NavigateTraining:
        from lgflight.tasks.navigate.training import NavigateTraining

        return NavigateTraining()

    def load_config(self, bundle: Bundle) -> NavigateConfig:
        return load_navigate_config(bundle)

    def make_pilot(self, bundle: Bundle, vehicle: Vehicle, options: PilotOptions) -> NavigatePilot:
        return NavigatePilot(
            bundle,
            vehicle,
            use_safety_filter=options.use_safety_filter,
            use_planner=options.use_planner,
        )
