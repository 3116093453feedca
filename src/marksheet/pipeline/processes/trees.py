"""Ends a process with all that it started, also when the one that should do so is killed."""

import ctypes
import select
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Each process before its children."""
    found: dict[psutil.Process, None] = {}
    for root in roots:
        if root not in found and is_alive(root):
            with suppress(psutil.Error):
                found |= dict.fromkeys([root, *root.children(recursive=True)])
    return list(found)


def end_trees(roots: Iterable[psutil.Process]) -> None:
    """All but the caller. They are frozen first, so that none can start another unseen."""
    roots, frozen, caller = list(roots), [], psutil.Process()
    while new := [p for p in with_descendants(roots) if p != caller and p not in frozen]:
        for process in new:
            with suppress(psutil.Error):
                process.suspend()
        frozen += new
    for process in reversed(frozen):
        with suppress(psutil.Error):
            process.kill()


def adopt_orphans() -> None:
    """Keep a daemon among this process's descendants when its parent ends. Only Linux can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextmanager
def ended_if_we_die(*pids: int) -> Iterator[None]:
    """Should this process be killed inside the block, a guard ends these and their descendants."""
    guard = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *map(str, pids)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Out of reach of a signal to our process group.
        start_new_session=True,
    )
    try:
        yield
    finally:
        guard.kill()
        guard.communicate()


def _guard(pids: Iterable[int]) -> None:
    known = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            known.append(psutil.Process(pid))
    # Remembered as they come, since an orphan no longer tells whose it was.
    while True:
        started = time.process_time()
        known = with_descendants(known)
        pause = max(0.05, 100 * (time.process_time() - started))
        # Nothing is ever written: the pipe closes when its writer dies.
        if select.select([sys.stdin], [], [], pause)[0]:
            return end_trees(known)


if __name__ == "__main__":
    _guard(map(int, sys.argv[1:]))
