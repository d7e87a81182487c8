"""`observe` for scans: the sectors of each, and the command that the pilot would give."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lgflight.control.pilot import Pilot
from lgflight.core.array_types import Floats
from lgflight.core.records import STOP, TICK_S, Decision, Hold, Leg, Scan, State, Velocity
from lgflight.perception.range.preprocessing import ScanPreprocessor
from lgflight.perception.range.sectors import SECTOR_RANGE_M
from lgflight.vehicle.config import LidarConfig

_LEG_AHEAD = Leg(np.array([10.0, 0.0, 0.0]), np.array([[-np.inf] * 3, [np.inf] * 3]))


@dataclass(frozen=True, slots=True)
class ScanResult:
    points_m: Floats  # (N, 3) sensor frame: the valid returns
    sectors_m: Floats  # (32,) NaN where unseen
    decision: Decision | None
    complete: bool  # did every wedge's data arrive?
    lidar: LidarConfig

    @property
    def command(self) -> Velocity | None:
        if self.decision is None:
            return None
        return STOP if isinstance(self.decision.command, Hold) else self.decision.command

    def to_dict(self) -> dict[str, Any]:
        ranges_m = np.linalg.norm(self.points_m.astype(float), axis=1)
        return {
            "points": len(ranges_m),
            "nearest_m": round(ranges_m.min(), 4) if len(ranges_m) else None,
            "complete": self.complete,
            "sectors": [None if np.isnan(m) else round(m, 4) for m in self.sectors_m.tolist()],
            "command": self.command and [round(value, 3) for value in self.command],
            "reasons": list(self.decision.reasons) if self.decision else [],
        }

    def format_summary(self) -> str:
        record = self.to_dict()
        sectors, nearest_m = record["sectors"], record["nearest_m"]
        unseen_count, clear_count = sectors.count(None), sectors.count(SECTOR_RANGE_M)
        hit_count = len(sectors) - unseen_count - clear_count
        parts = [
            f"{record['points']:,} points",
            *([f"nearest {nearest_m:.3f} m"] if nearest_m is not None else []),
            *([] if record["complete"] else ["incomplete"]),
            f"sectors {hit_count} hit, {clear_count} clear, {unseen_count} unseen",
        ]
        if record["command"]:
            template = "forward {:.2f}, left {:.2f}, up {:.2f} m/s, yaw {:.2f} rad/s"
            parts += [template.format(*record["command"]), *record["reasons"]]
        return "; ".join(parts)

    def save_plot(self, path: Path) -> None:
        from lgflight.visualization.scan_plot import plot_scan  # matplotlib is slow to import

        plot_scan(self.points_m, self.sectors_m, self.command, self.lidar, path)


def observe_scans(
    scans: Iterable[Scan], lidar: LidarConfig, pilot: Pilot | None
) -> Iterator[ScanResult]:
    """Process each scan as if the vehicle hovered level, with its goal 10 m straight ahead."""
    preprocess = ScanPreprocessor(lidar)
    if pilot:
        pilot.begin(_LEG_AHEAD)
    for index, recorded in enumerate(scans):
        scan = replace(recorded, time_s=index * TICK_S)
        hover = State(scan.time_s, np.zeros(3), np.zeros(3), np.zeros(3))
        decision = pilot.step(scan.time_s, hover, scan) if pilot else None
        sectors_m = preprocess(scan, hover).sectors_m
        yield ScanResult(
            scan.get_valid_points(),
            sectors_m,
            decision,
            bool(scan.wedge_received_mask.all()),
            lidar,
        )
