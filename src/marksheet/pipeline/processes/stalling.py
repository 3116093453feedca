"""Tells a worker that hangs from one that is slow."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from marksheet.pipeline.processes.trees import with_descendants

# Between two looks. More than retries, heartbeats and log lines move; less than any download.
_BUSY_BYTES = 1_000_000


class StallWatch:
    """A worker advances while it saves answers, or moves bytes as downloading and loading do."""

    def __init__(self, worker: psutil.Process, progress_folder: Path) -> None:
        self._worker, self._folder = worker, progress_folder
        self._saved, self._moved = self._saved_files(), self._bytes_moved({})
        self._advanced_at = time.monotonic()

    def idle_seconds(self) -> float:
        saved, moved = self._saved_files(), self._bytes_moved(self._moved)
        more = sum(count - self._moved.get(key, 0) for key, count in moved.items())
        if saved != self._saved or more >= _BUSY_BYTES:
            self._advanced_at = time.monotonic()
        self._saved, self._moved = saved, moved
        return time.monotonic() - self._advanced_at

    def _saved_files(self) -> dict[Path, tuple[int, int]]:
        found = {}
        for path in self._folder.rglob("*"):
            with suppress(FileNotFoundError):
                found[path] = ((stat := path.stat()).st_size, stat.st_mtime_ns)
        return found

    def _bytes_moved(self, before: dict[tuple[int, str], int]) -> dict[tuple[int, str], int]:
        """By process and kind. Memory counts by its peak, so that a busy loop gains nothing."""
        moved = {}
        for process in with_descendants([self._worker]):
            with suppress(psutil.Error):
                peak = before.get((process.pid, "memory"), 0)
                moved[process.pid, "memory"] = max(peak, process.memory_info().rss)
                # macOS does not count them.
                if hasattr(process, "io_counters"):
                    io = process.io_counters()
                    moved[process.pid, "io"] = io.read_chars + io.write_chars + io.read_bytes
        return moved
