import shutil
import subprocess
import sys
from pathlib import Path

from lgflight.core import jit

KERNEL_SOURCE = """
from lgflight.core.jit import kernel
from lgflight.tasks.nested import (
    derived,
)

@kernel
def get_column_count():
    return derived.COLUMN_COUNT
"""


def test_changed_constant_in_indirect_import_invalidates_kernel_cache(tmp_path):
    package = tmp_path / "lgflight"
    sources = {
        "__init__.py": "",
        "core/constants.py": "BEARING_COUNT = 360",
        "tasks/nested/derived.py": "from lgflight.core.constants import BEARING_COUNT\n"
        "COLUMN_COUNT = 2 * BEARING_COUNT",
        "tasks/nested/kernels.py": KERNEL_SOURCE,
    }
    for name, source in sources.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(source)
    shutil.copy(Path(jit.__file__), package / "core")

    def run_kernel():
        script = (
            "from lgflight.tasks.nested.kernels import get_column_count as function;"
            "print(function(), len(function.stats.cache_hits))"
        )
        output = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path)
        return tuple(map(int, output.split()))

    assert run_kernel() == (720, 0)
    (package / "unrelated.py").write_text("")
    assert run_kernel() == (720, 1)
    (package / "core/constants.py").write_text("BEARING_COUNT = 720")
    assert run_kernel() == (1440, 0)
