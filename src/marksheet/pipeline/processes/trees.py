"""Ends a process with all that it started, also when the one that should do so is killed."""

import ctypes
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
# Looking takes a hundredth of a core, unless that would leave longer gaps than this.
_LONGEST_PAUSE = 2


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
def ended_if_we_die(*pids: int, then: Sequence[str] = ()) -> Iterator[None]:
    """Should this process be killed inside the block, a guard ends these and their descendants.

    It then becomes the command `then`, if there is one.
    """
    guard = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, ",".join(map(str, pids)), *then],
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


def follow_until_input_closes(
    known: list[psutil.Process], least_pause: float, or_until: Callable[[], bool] = lambda: False
) -> list[psutil.Process]:
    """These and their descendants, noted as they come: an orphan does not tell whose it was."""
    while True:
        started = time.process_time()
        known = with_descendants(known)
        pause = max(least_pause, min(100 * (time.process_time() - started), _LONGEST_PAUSE))
        # Nothing is ever written: the pipe closes when its writer lets go or dies.
        if or_until() or select.select([sys.stdin], [], [], pause)[0]:
            return known


def _guard(pids: Iterable[int], then: Sequence[str]) -> None:
    known = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            known.append(psutil.Process(pid))
    end_trees(follow_until_input_closes(known, least_pause=0.05))
    if then:
        os.execv(then[0], list(then))


if __name__ == "__main__":
    _guard(map(int, sys.argv[1].split(",")), sys.argv[2:])
