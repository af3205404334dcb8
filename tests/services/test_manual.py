"""The commands in the manual run, and print what it shows."""

import os
import re
import subprocess
import sys

import pytest
from manual import ON_PATH, ROOT, blocks_of

pytestmark = pytest.mark.ci

# The environment is the one that runs this test, and the suite is not run again from within.
MAKE = 'make() { command make --old-file=.venv/.ready $([ "$1" = demo ] || echo --dry-run) "$@"; }\n'


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_commands_of_a_page_run_and_print_what_it_shows(page, tmp_path):
    (tmp_path / "Makefile").symlink_to(ROOT / "Makefile")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environment = os.environ | ON_PATH | {"PREFECT_HOME": str(tmp_path / ".prefect")}
    printed = ""
    for language, block in blocks_of(ROOT / page):
        if language == "text":
            for line in block.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"{line}\nis not in\n{printed}"
            continue
        script = re.sub(r"(.*?) +# exits with (\d)", r"code=0; \1 || code=$?; [ $code = \2 ]", block)
        command = ["bash", "-ec", MAKE + script] if language == "sh" else [sys.executable, "-c", block]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, block + result.stdout + result.stderr
        printed = result.stdout + result.stderr
