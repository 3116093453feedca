import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def real_data():
    """A mirror of the real benchmarks, which cannot be shipped with the tests."""
    folder = Path(os.environ.get("MARKSHEET_TEST_DATA") or ROOT.parent / "shared" / "datasets")
    if not folder.is_dir():
        pytest.skip("needs the real benchmarks: set MARKSHEET_TEST_DATA to a mirror folder")
    return folder.resolve()
