"""Checks that a `track` bundle fits this version's observations."""

from lgflight.policy.bundle import Bundle
from lgflight.policy.compatibility import check_layout, parse_task_config
from lgflight.tasks.track.config import NAME, TrackConfig
from lgflight.tasks.track.observation import make_encoder


def load_track_config(bundle: Bundle) -> TrackConfig:
    """Return the bundle's task settings. Raise if its observation layout is not this version's."""
    config = parse_task_config(bundle, NAME, TrackConfig)
    encoder = make_encoder(config, 1)
    check_layout(bundle, encoder.layout, encoder.action_size)
    return config
