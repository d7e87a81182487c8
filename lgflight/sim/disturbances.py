"""Disturbances for evaluation, which the vehicle file does not model and the pilot is not given."""

from dataclasses import dataclass

from lgflight.core.enums import DisturbanceName


@dataclass(frozen=True, slots=True)
class Disturbance:
    gust_m_s: float = 0.0  # root mean square of the wind speed
    extra_delay_s: float = 0.0
    scan_dropout_probability: float = 0.0
    gain_reduction_fraction: float = 0.0  # of the horizontal gains and the tilt frequency
    drift_m_s: float = 0.0  # of the position estimate, in one random horizontal direction


NO_DISTURBANCE = Disturbance()
DISTURBANCES = {
    DisturbanceName.GUSTS: Disturbance(gust_m_s=5.0),
    DisturbanceName.DELAY: Disturbance(extra_delay_s=0.2),
    DisturbanceName.LOST_SCANS: Disturbance(scan_dropout_probability=0.2),
    DisturbanceName.SLOW: Disturbance(gain_reduction_fraction=0.3),
    DisturbanceName.DRIFT: Disturbance(drift_m_s=0.02),
}
