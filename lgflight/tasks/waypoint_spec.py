"""The base of the tasks that fly to a goal or through the waypoints of a plan."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np

from lgflight.core.check_result import CheckResult, CheckStatus, make_check_result
from lgflight.core.errors import LgflightError
from lgflight.core.parsing import parse_position
from lgflight.core.records import State
from lgflight.mission.plan import (
    CoordinateFrame,
    GeodeticOrigin,
    MissionPlan,
    Waypoint,
    validate_latitude_longitude,
)
from lgflight.mission.waypoint_sequencer import WaypointSequencer
from lgflight.tasks.options import MissionOptions
from lgflight.tasks.spec import TaskSpec
from lgflight.vehicle.config import FlightEnvelope


class WaypointTaskSpec(TaskSpec[MissionPlan]):
    mission_option_names = frozenset({"goal", "goal_lat_lon", "plan"})

    def make_goal_plan(self, goal: Waypoint) -> MissionPlan:
        """Return the plan that flies to a single goal."""
        return MissionPlan((goal,))

    def parse_request(self, options: MissionOptions) -> MissionPlan | None:
        if sum(map(bool, (options.goal, options.goal_lat_lon, options.plan))) > 1:
            raise LgflightError("give only one of --goal, --goal-lat-lon and --plan")
        if options.goal:
            return self._parse_local_goal(options.goal, "--goal")
        if options.goal_lat_lon:
            latitude_deg, longitude_deg, up_m = parse_position(
                options.goal_lat_lon, "--goal-lat-lon"
            ).tolist()
            validate_latitude_longitude(latitude_deg, longitude_deg, "--goal-lat-lon")
            return self.make_goal_plan(Waypoint("the goal", (latitude_deg, longitude_deg, up_m)))
        if options.plan:
            from lgflight.autopilot.mavlink.qgc_plan import read_plan  # pymavlink is slow to import

            return read_plan(options.plan)
        return None

    def convert_job(self, job: object) -> MissionPlan:
        takes_plan_file = "plan" in self.mission_option_names
        if isinstance(job, str | PathLike):
            if takes_plan_file and (plan := self.parse_request(MissionOptions(plan=Path(job)))):
                return plan
        elif isinstance(job, Iterable):
            return self._parse_local_goal(",".join(map(str, job)), "job")
        expected = "a goal or a plan file" if takes_plan_file else "a goal"
        raise LgflightError(f"the job of {self.name} must be {expected}, not {job!r}")

    def make_mission(
        self,
        request: MissionPlan,
        state: State,
        home: GeodeticOrigin | None,
        envelope: FlightEnvelope,
    ) -> WaypointSequencer:
        return WaypointSequencer.from_plan(request, state, home, envelope)

    def check_mission(
        self,
        request: MissionPlan,
        state: State,
        home: GeodeticOrigin | None,
        envelope: FlightEnvelope,
    ) -> CheckResult:
        segments = self.make_mission(request, state, home, envelope).segments
        path_m = [state.position_m, *(segment.leg.goal_m for segment in segments)]
        length_m = np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum()
        return make_check_result(
            "plan",
            not request.skipped_items,
            f"{len(request.waypoints)} waypoints, {length_m:,.0f} m",
            f"its camera items will not be carried out: {', '.join(request.skipped_items)}",
            CheckStatus.WARN,
        )

    def requires_home(self, request: MissionPlan) -> bool:
        return not request.is_local

    def _parse_local_goal(self, text: str, source: str) -> MissionPlan:
        east_m, north_m, up_m = parse_position(text, source).tolist()
        goal = Waypoint("the goal", (east_m, north_m, up_m), CoordinateFrame.LOCAL)
        return self.make_goal_plan(goal)
