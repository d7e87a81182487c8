"""The `TaskSpec` of `track`."""

import math
from dataclasses import asdict, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from lgflight.control.pilot import Pilot
from lgflight.core.check_result import CheckResult, CheckStatus
from lgflight.core.errors import LgflightError
from lgflight.core.parsing import parse_height_range, parse_pixel
from lgflight.core.records import State
from lgflight.mission.plan import GeodeticOrigin
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.policy.bundle import Bundle
from lgflight.safety.standoff import DEFAULT_STANDOFF_M
from lgflight.tasks.options import MissionOptions, PilotOptions
from lgflight.tasks.spec import DetectorRequest, TaskSpec
from lgflight.tasks.track.baselines import make_classical_baseline
from lgflight.tasks.track.compatibility import load_track_config
from lgflight.tasks.track.config import NAME, TrackConfig
from lgflight.tasks.track.mission import Brief, TrackMission, TrackOptions
from lgflight.tasks.track.pilot import MAX_IMAGE_AGE_S, TrackPilot
from lgflight.vehicle.config import FlightEnvelope, Vehicle

if TYPE_CHECKING:
    from lgflight.tasks.track.evaluation import TrackEvaluation
    from lgflight.tasks.track.training import TrackTraining


class TrackTask(TaskSpec[Brief]):
    name = NAME
    default_vehicle = "x500-track"
    default_px4_vehicle = "sih-track"
    baselines = MappingProxyType({"classical": make_classical_baseline})
    mission_option_names = frozenset(
        {"detector", "heights", "class_", "marker", "pixel", "keep_away", "minutes"}
    )

    def load_evaluation(self) -> TrackEvaluation:
        from lgflight.tasks.track.evaluation import TrackEvaluation

        return TrackEvaluation()

    def load_training(self) -> TrackTraining:
        from lgflight.tasks.track.training import TrackTraining

        return TrackTraining()

    def load_config(self, bundle: Bundle) -> TrackConfig:
        return load_track_config(bundle)

    def make_pilot(self, bundle: Bundle, vehicle: Vehicle, options: PilotOptions) -> TrackPilot:
        try:
            settings = TypeAdapter(TrackOptions).validate_python(options.settings)
        except ValidationError as error:
            problem = error.errors()[0]
            field_name = ".".join(map(str, problem["loc"]))
            raise LgflightError(f"the track option {field_name}: {problem['msg']}") from None
        return TrackPilot(
            bundle,
            vehicle,
            settings.wanted,
            settings.keep_away_m,
            use_safety_filter=options.use_safety_filter,
        )

    def parse_request(self, options: MissionOptions) -> Brief:
        if not (options.detector and options.heights):
            raise LgflightError(
                "track needs --detector, and --heights LOW,HIGH in metres above home"
            )
        for flag, value in (("--keep-away", options.keep_away), ("--minutes", options.minutes)):
            if value is not None and not 0 < value < math.inf:
                raise LgflightError(f"{flag} must be a positive number, not {value}")
        pixel = parse_pixel(options.pixel) if options.pixel else None
        return Brief(
            Wanted(options.class_, options.marker, pixel),
            options.keep_away or DEFAULT_STANDOFF_M,
            detector=options.detector,
            heights_m=parse_height_range(options.heights),
            seconds=options.minutes * 60 if options.minutes else math.inf,
        )

    def convert_job(self, job: object) -> Brief:
        if not isinstance(job, Brief):
            raise LgflightError(f"the job of track must be a Brief, not {job!r}")
        return job

    def make_mission(
        self, request: Brief, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> TrackMission:
        return TrackMission(request, state, home, envelope)

    def check_mission(
        self, request: Brief, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> CheckResult:
        # Whether a target may be selected by pixel depends on the altitude at the handover.
        self.make_mission(replace(request, wanted=Wanted()), state, home, envelope)
        detail = "follows from {:g} to {:g} m above home".format(*request.heights_m)
        return CheckResult("plan", CheckStatus.OK, detail)

    def get_pilot_settings(self, request: Brief) -> dict[str, Any]:
        return {"wanted": asdict(request.wanted), "keep_away_m": request.keep_away_m}

    def check_pilot(self, pilot: Pilot, request: Brief) -> None:
        assert isinstance(pilot, TrackPilot)
        pilot.check_heights(*request.heights_m)

    def get_detector_request(self, request: Brief) -> DetectorRequest:
        return DetectorRequest(request.detector, request.wanted, MAX_IMAGE_AGE_S)
