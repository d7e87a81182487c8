import pytest

from lgflight.tasks.training_spec import TrainingSpec


@pytest.fixture
def short_validation(monkeypatch):
    """Validate on 4 episodes instead of 200, in this process."""
    monkeypatch.setattr(TrainingSpec, "validation_episode_count", 4)
