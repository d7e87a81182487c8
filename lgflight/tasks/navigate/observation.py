"""Selects the observation encoder that a `NavigateConfig` names."""

from lgflight.tasks.navigate.config import NavigateConfig
from lgflight.tasks.navigate.encoder import NavigateEncoder
from lgflight.tasks.navigate.ring_observation import RingEncoder
from lgflight.tasks.navigate.sector_observation import SectorEncoder


def make_encoder(config: NavigateConfig, batch_size: int) -> NavigateEncoder:
    if config.kind == "paper":
        return SectorEncoder(config, batch_size)
    return RingEncoder(config, batch_size)
