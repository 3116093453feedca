import os
import subprocess
from pathlib import Path

import pytest

from tests.conftest import ROOT


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "lm [eval] logs"


@pytest.fixture(scope="session")
def eee():
    """Runs Python in the environment of every-eval-ever, which needs a newer one than ours."""
    python = Path(os.environ.get("MARKSHEET_TEST_EEE") or ROOT / ".venv" / "eee") / "bin" / "python"
    if not python.exists():
        pytest.skip("needs every-eval-ever: run `make eee`, or set MARKSHEET_TEST_EEE to its venv")

    def run(*arguments, cwd):
        ended = subprocess.run(
            [python, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"HF_HUB_OFFLINE": "1", "XDG_DATA_HOME": str(cwd)},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    return run
