"""lgflight observe"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Protocol

from typer import Argument, Option

from lgflight.cli import options
from lgflight.cli.output import print_warning
from lgflight.core.enums import Backend
from lgflight.core.errors import LgflightError
from lgflight.core.files import make_unique_path
from lgflight.tasks.registry import get_task


class _Observation(Protocol):
    def to_dict(self) -> dict[str, Any]: ...

    def format_summary(self) -> str: ...

    def save_plot(self, path: Path) -> None: ...


def observe(
    file: Annotated[
        Path,
        Argument(
            help="A VLP-16 or Ouster capture, a ROS bag, a .pcd or .ply, an image or a video."
        ),
    ],
    topic: Annotated[str | None, Option(help="The topic, for a bag that has several.")] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            show_default="runs/observe; none with --json",
            help="The directory for the plot.",
        ),
    ] = None,
    draw: Annotated[
        int, Option(min=1, metavar="N", help="The number of the scan or frame to plot.")
    ] = 1,
    detector: options.DetectorOption = None,
    label: options.ClassOption = None,
    marker: options.MarkerOption = None,
    pixel: options.PixelOption = None,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="A camera calibration from OpenCV or ROS.")
    ] = None,
    vehicle: options.VehicleOption = None,
    policy: options.PolicyOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run perception on a recording. For scans, also show the command for a goal 10 m ahead."""
    from lgflight.sensors.io.images import is_image_or_video

    has_images = is_image_or_video(file)
    item_name = "frame" if has_images else "scan"
    image_options = {
        "detector": detector,
        "class": label,
        "marker": marker,
        "pixel": pixel,
        "calibration": calibration,
    }
    for name, value in ({"topic": topic} if has_images else image_options).items():
        if value is not None:
            raise LgflightError(f"--{name} does not apply to {file}, which holds {item_name}s")
    observations: Iterable[_Observation]
    if has_images:
        from lgflight.commands.observe_images import observe_images
        from lgflight.core.parsing import parse_pixel
        from lgflight.perception.vision.target_tracker import Wanted
        from lgflight.runtime.detector_factory import load_detector
        from lgflight.sensors.io.images import read_frames

        selector = Wanted(label, marker, parse_pixel(pixel) if pixel else None)
        vehicle_config = options.load_vehicle_option(vehicle, Backend.FAST, get_task("track"))
        detect = load_detector(detector, selector)
        observations = observe_images(
            read_frames(file), detect, selector, vehicle_config.camera, calibration
        )
    else:
        observations = _observe_scans(file, topic, vehicle, policy)

    plotted = None
    for number, observation in enumerate(observations, 1):
        print(
            json.dumps(observation.to_dict())
            if as_json
            else f"{item_name} {number}: {observation.format_summary()}"
        )
        plotted = observation if number == draw else plotted
    if out or not as_json:
        if plotted is None:
            raise LgflightError(f"{file}: has no {item_name} {draw} to draw")
        plot_path = make_unique_path((out or Path("runs/observe")) / f"{file.stem}.png")
        plot_path.parent.mkdir(parents=True, exist_ok=True)
        plotted.save_plot(plot_path)
        print(f"drew {item_name} {draw} in {plot_path}", file=sys.stderr)


def _observe_scans(
    file: Path, topic: str | None, vehicle: str | None, policy: Path | None
) -> Iterable[_Observation]:
    from lgflight.commands.observe_scans import observe_scans
    from lgflight.policy.compatibility import IncompatibleVehicleError
    from lgflight.sensors.io.scans import read_scans
    from lgflight.tasks.navigate.pilot import NavigatePilot

    bundle, vehicle_config = options.load_policy_and_vehicle(get_task("navigate"), policy, vehicle)
    scans = read_scans(file, topic)
    try:
        pilot = NavigatePilot(bundle, vehicle_config, use_planner=False)
    except IncompatibleVehicleError as error:
        pilot = None  # the sectors still help to check a new mount
        print_warning(f"no command, since {error}")
    return observe_scans(scans, vehicle_config.required_lidar, pilot)
