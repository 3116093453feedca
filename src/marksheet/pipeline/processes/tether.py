"""Runs a command until this process's input closes, and then ends it with all its children.

The input closes when the process that holds its other end lets go, even by `kill -9`.
"""

import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from marksheet.pipeline.processes.trees import end_trees, with_descendants

_GRACE_SECONDS = 45


def main(command: list[str]) -> int:
    released = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: released.set())

    def await_end_of_input() -> None:
        # Unbuffered, since Python cannot exit while a thread holds a buffer's lock.
        with open(0, "rb", buffering=0, closefd=False) as pipe:
            pipe.read()
        released.set()

    threading.Thread(target=await_end_of_input, daemon=True).start()
    child, family = subprocess.Popen(command, stdin=subprocess.DEVNULL), [psutil.Process()]
    while child.poll() is None and not released.is_set():
        released.wait(1)
        # Remembered, since an orphan no longer tells whose it was.
        family = with_descendants(family)
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    end_trees(family)
    return abs(child.wait())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
