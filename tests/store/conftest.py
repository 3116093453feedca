import pytest

from tests.store.kept_stores import unpack


@pytest.fixture
def kept(space):
    """What was recorded of the store of format 1, which the workspace now has."""
    return unpack(space)
