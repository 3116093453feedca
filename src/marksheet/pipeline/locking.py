"""One run at a time in a workspace."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
from filelock import FileLock, Timeout

from marksheet.errors import MarksheetError
from marksheet.pipeline.handoffs import Driver, Handoffs
from marksheet.workspace import Workspace

_SECONDS_TO_DIE = 20


class BusyError(MarksheetError):
    """Another run has the workspace."""

    def __init__(self, who: str = "") -> None:
        super().__init__(f"Another run is going on in this workspace{who}. Wait for it to end.")


@contextmanager
def exclusive(workspace: Workspace) -> Iterator[None]:
    """A thread that has the workspace may ask for it again."""
    workspace.state.mkdir(exist_ok=True)
    lock = FileLock(workspace.state / "run.lock", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise BusyError from None
    try:
        driver = Driver.load_if_readable(Handoffs(workspace).driver)
        dvc = driver.dvc.find() if driver and driver.dvc else None
        if dvc and dvc not in psutil.Process().parents():
            raise BusyError(f" (`dvc`, process {dvc.pid})")
        # A killed run's lock is free a moment before its stage is gone.
        with stage_lock(workspace):
            pass
        yield
    finally:
        lock.release()


@contextmanager
def stage_lock(workspace: Workspace) -> Iterator[None]:
    """Held by the process that does a stage's work."""
    lock = FileLock(workspace.state / "stage.lock")
    try:
        lock.acquire(timeout=_SECONDS_TO_DIE)
    except Timeout:
        raise BusyError(" (a stage of a run that was killed)") from None
    try:
        yield
    finally:
        lock.release()
