import pytest

from lgflight.core.errors import LgflightError
from lgflight.training.preset import load_preset


def test_preset_overrides_only_named_keys_of_task_default(tmp_path):
    (path := tmp_path / "mine.toml").write_text("[SAC]\nHidden = [8]\n")
    default = load_preset("track", "default")
    assert load_preset("track", path).sac == default.sac.model_copy(update={"hidden": (8,)})


def test_preset_inherits_from_chain_of_bases(tmp_path):
    (tmp_path / "harsh.toml").write_text('Base = "Paper"\nENV.reward.Crash = 99')
    (path := tmp_path / "mine.toml").write_text('base = "harsh.toml"\nenv.reward.bonus = 1')
    paper, preset = load_preset("navigate", "paper"), load_preset("navigate", path)
    assert preset.env.reward == paper.env.reward.model_copy(update={"crash": 99, "bonus": 1})
    assert (preset.td3, preset.env.task) == (paper.td3, paper.env.task)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('base = "mine.toml"', "forms a cycle"),
        ('base = "papr"', "no such preset"),
        ("base = 3", "base must be"),
        ("loop.envs = 2\nloop.ENVS = 3", "given twice"),
        ("[SAC]\nHidden = [8]", 'no effect without learner = "sac"'),
        ('base = "paper"\nlearner = "sac"', "would be lost"),
        ('base = "paper"\nbackward.fit_after_steps = 10', "must exceed the maximum of backward"),
        ("loop = 3", "mine.toml: loop"),
        ("backward.clusters = [9, 3]", "backward: .*clusters"),
    ],
)
def test_invalid_preset_error_names_cause(tmp_path, text, expected_message):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(LgflightError, match=expected_message):
        load_preset("navigate", path)
