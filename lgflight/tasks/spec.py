"""What lgflight needs to know about a task in order to fly it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from lgflight.control.pilot import Pilot
from lgflight.core.check_result import CheckResult
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.records import State
from lgflight.core.schema import Schema
from lgflight.mission.plan import GeodeticOrigin
from lgflight.mission.protocol import Mission
from lgflight.perception.vision.target_tracker import Wanted
from lgflight.policy.bundle import Bundle, load_bundle, resolve_bundle_path
from lgflight.tasks.options import MissionOptions, PilotOptions
from lgflight.vehicle.config import FlightEnvelope, Vehicle

if TYPE_CHECKING:
    from lgflight.tasks.evaluation_spec import EvaluationSpec
    from lgflight.tasks.training_spec import TrainingSpec

type BaselineFactory = Callable[[Vehicle, int], Bundle]  # takes the vehicle and a seed


class DetectorRequest(NamedTuple):
    name: str  # a marker family, an ONNX model or a UDP address
    target_selector: Wanted
    max_age_s: float  # of detections, beyond which the pilot treats the camera as silent


class TaskSpec[Request](ABC):
    """A task. `Request` is what an operator asks it to fly, such as a `MissionPlan`.

    This part runs on a companion computer, so it imports neither a simulator nor torch. Those
    belong to `evaluation` and `training`, which load on first use.
    """

    name: ClassVar[str]
    default_vehicle: ClassVar[str] = "x500"
    default_px4_vehicle: ClassVar[str] = "sih"  # for the backend `px4`
    baselines: ClassVar[Mapping[str, BaselineFactory]] = {}
    mission_option_names: ClassVar[frozenset[str]]  # the fields of MissionOptions that it accepts
    requires_camera_frames: ClassVar[bool] = False  # does the pilot take whole images?

    @cached_property
    def evaluation(self) -> "EvaluationSpec[Any]":  # noqa: UP037
        return self.load_evaluation()

    @cached_property
    def training(self) -> "TrainingSpec[Any]":  # noqa: UP037
        return self.load_training()

    @abstractmethod
    def load_evaluation(self) -> "EvaluationSpec[Any]":  # noqa: UP037
        """Import and return the task's worlds and metrics."""

    @abstractmethod
    def load_training(self) -> "TrainingSpec[Any]":  # noqa: UP037
        """Import and return the task's preset type and training environments."""

    @abstractmethod
    def load_config(self, bundle: Bundle) -> Schema:
        """Return the bundle's task settings. Raise if the bundle is not a policy for this task."""

    @abstractmethod
    def make_pilot(self, bundle: Bundle, vehicle: Vehicle, options: PilotOptions) -> Pilot:
        """Return a new pilot. Raise if the bundle does not fit the task or the vehicle."""

    @abstractmethod
    def parse_request(self, options: MissionOptions) -> Request | None:
        """Return the request that `options` describe, or None if they describe none."""

    @abstractmethod
    def convert_job(self, job: object) -> Request:
        """Return the request for the argument `job` of `api.fly`."""

    @abstractmethod
    def make_mission(
        self, request: Request, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> Mission:
        """Return the mission for a vehicle at `state`. Raise if it cannot be flown from there."""

    @abstractmethod
    def check_mission(
        self, request: Request, state: State, home: GeodeticOrigin | None, envelope: FlightEnvelope
    ) -> CheckResult:
        """Run the preflight check `plan`. Raising fails the check."""

    def requires_home(self, request: Request) -> bool:
        """Return whether the preflight check must wait for the autopilot's home position."""
        return True

    def get_pilot_settings(self, request: Request) -> dict[str, Any]:
        """Return the part of `request` that configures the pilot, as JSON values for the log."""
        return {}

    def check_pilot(self, pilot: Pilot, request: Request) -> None:  # noqa: B027
        """Raise if `pilot` cannot fly `request`."""

    def get_detector_request(self, request: Request) -> DetectorRequest | None:
        """Return the detector to run on the camera's images, if the pilot takes detections."""
        return None

    def get_default_vehicle_name(self, backend: Backend = Backend.FAST) -> str:
        return self.default_px4_vehicle if backend == Backend.PX4 else self.default_vehicle

    def load_policy(self, source: str | Path, vehicle: Vehicle, seed: int = 0) -> Bundle:
        """Load a bundle file, a run directory, a baseline by name, or `shipped`."""
        if make_baseline := self.baselines.get(str(source).lower()):
            return make_baseline(vehicle, seed)
        path = resolve_bundle_path(source, self.name)
        if not path.exists():
            if str(source) == "shipped":
                raise LgflightError(f"the task {self.name!r} has no shipped policy; name a bundle")
            names = ", ".join(("shipped", *self.baselines))
            raise LgflightError(f"{path}: no such file, and not a policy of {self.name}: {names}")
        bundle = load_bundle(path)
        self.load_config(bundle)
        return bundle
