import os
import select
import subprocess
import sys

import pytest

from lgflight.core.errors import LgflightError
from lgflight.sitl.px4_launcher import find_px4
from tests.support.helpers import run_cli


@pytest.fixture
def silent_px4(tmp_path):
    """An install whose program starts, but sends no MAVLink."""
    (tmp_path / "etc" / "init.d-posix").mkdir(parents=True)
    program = tmp_path / "bin" / "px4"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho stuck\nexec sleep 100\n")
    program.chmod(0o755)
    return tmp_path


def test_missing_px4_error_names_environment_variable(monkeypatch, tmp_path):
    monkeypatch.delenv("LGFLIGHT_PX4", raising=False)
    with pytest.raises(LgflightError, match="set LGFLIGHT_PX4"):
        find_px4()
    monkeypatch.setenv("LGFLIGHT_PX4", str(tmp_path))
    with pytest.raises(LgflightError, match="holds no bin/px4"):
        find_px4()


@pytest.mark.slow
def test_unresponsive_px4_exits_with_one_line_error(silent_px4):
    environment = os.environ | {"LGFLIGHT_PX4": str(silent_px4)}
    result = run_cli("eval", "navigate", "--backend", "px4", env=environment)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "no autopilot answered" in line
    assert "last line: stuck" in line


def test_px4_exits_when_parent_is_killed(silent_px4):
    pipe = silent_px4 / "pipe"
    os.mkfifo(pipe)
    (silent_px4 / "bin" / "px4").write_text(f"#!/bin/sh\nexec sleep 100 > {pipe}\n")
    code = (
        "import time, lgflight.sitl.px4_launcher as px4\nwith px4.start_px4_sitl(): time.sleep(100)"
    )
    environment = os.environ | {"LGFLIGHT_PX4": str(silent_px4), "TMPDIR": str(silent_px4)}
    with (
        subprocess.Popen([sys.executable, "-c", code], env=environment) as parent,
        pipe.open() as reader,
    ):
        assert not select.select([reader], [], [], 0.2)[0]
        parent.kill()
        assert select.select([reader], [], [], 10)[0]  # the pipe closes when its holder dies
