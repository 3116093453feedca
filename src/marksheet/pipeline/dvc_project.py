"""The workspace as a DVC project: its stages, its remote, and running `dvc` in it."""

import math
import os
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import psutil

from marksheet.errors import DISK_FULL, ExitCode, MarksheetError, UsageError, tells_of_full_disk
from marksheet.pipeline.dvc_state import mend_dvc_state, mending_command
from marksheet.pipeline.events import FLOW_VARIABLE, Event
from marksheet.pipeline.locking import is_stage_at_work
from marksheet.pipeline.processes.supervision import TimedOutError
from marksheet.pipeline.processes.trees import end_trees, ended_if_we_die
from marksheet.progress import Progress
from marksheet.scaffold import prepare_dvc
from marksheet.workspace import Workspace

_BLOCKED = "is busy, it is being blocked by"
_SECONDS_BLOCKED = 120


class DvcCommandError(MarksheetError):
    """It ended with no explanation of ours, so trying again may help."""


def require_dvc_yaml(workspace: Workspace) -> None:
    if not (workspace.root / "dvc.yaml").exists():
        raise UsageError("There is no dvc.yaml here. `marksheet init` adds what is missing.")


@dataclass(frozen=True)
class DvcProject:
    workspace: Workspace
    # In the order in which they run.
    stages: list[str]
    has_remote: bool
    # How long `dvc` may go on while no stage is at work. A stage keeps its own limit.
    patience: float = math.inf

    @classmethod
    def of(cls, workspace: Workspace, patience: float = math.inf) -> "DvcProject":
        import networkx
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        require_dvc_yaml(workspace)
        prepare_dvc(workspace)
        mend_dvc_state(workspace)
        try:
            with Repo(str(workspace.root)) as repo:
                index, remote = repo.index, repo.config["core"].get("remote")
                written = {stage: place for place, stage in enumerate(index.stages)}
                order = networkx.lexicographical_topological_sort(
                    index.graph.reverse(), written.get
                )
                return cls(workspace, [stage.addressing for stage in order], bool(remote), patience)
        except DvcException as error:
            cause = f": {error.__cause__}" if error.__cause__ else ""
            raise UsageError(f"DVC cannot read the pipeline. {error}{cause}") from None

    def reproduce(self, stage: str, progress: Progress, *, force: bool = False) -> None:
        if force or not self._is_current(stage):
            self.run("repro", "--single-item", *["--force"] * force, stage, progress=progress)

    def _is_current(self, name: str) -> bool:
        """Asked in this process, since starting `dvc` only to hear it takes a second."""
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        try:
            with Repo(str(self.workspace.root)) as repo, repo.lock:
                [stage] = repo.stage.collect(name)
                return not (stage.always_changed or stage.changed())
        except DvcException:
            return False

    def run(self, *arguments: str, progress: Progress) -> None:
        """Run `dvc`, passing on what stages tell; the rest of its output goes to the log."""
        deadline = time.monotonic() + _SECONDS_BLOCKED
        while True:
            try:
                return self._run_once(arguments, progress)
            except MarksheetError as error:
                mend_dvc_state(self.workspace)
                # A second `dvc repro` claims the first stage's files until that stage refuses it.
                if _BLOCKED not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def _run_once(self, arguments: tuple[str, ...], progress: Progress) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", *arguments],
            cwd=self.workspace.root,
            env=os.environ | {FLOW_VARIABLE: str(os.getpid()), "MARKSHEET_PYTHON": sys.executable},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        dvc = psutil.Process(process.pid)
        errors: list[MarksheetError] = []
        complaints: deque[str] = deque(maxlen=2)
        try:
            with (
                ended_if_we_die(dvc.pid, then=mending_command(self.workspace)),
                self.workspace.log.open("a", buffering=1) as log,
            ):
                for line in self._lines(process):
                    if (event := Event.within(line)) is None:
                        log.write(f"{line}\n")
                        complaints += [line.strip()] if line.startswith("ERROR") else []
                    elif event.kind == "error":
                        kind = UsageError if event.exit_code == ExitCode.USAGE else MarksheetError
                        errors.append(kind(event.text))
                    elif event.kind == "advance":
                        progress.advance(event.text, event.done, event.total)
                    else:
                        (progress.warn if event.kind == "warn" else progress.say)(event.text)
        finally:
            end_trees([dvc])
            # If `dvc` was killed, only the group still tells which stage was its own.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            assert process.stdout is not None
            process.stdout.close()
        if errors:
            raise errors[0]
        if process.returncode:
            said = " ".join(complaints) or f"It ended with status {process.returncode}."
            if tells_of_full_disk(said):
                raise MarksheetError(DISK_FULL)
            raise DvcCommandError(f"`dvc {' '.join(arguments)}` failed. {said}")

    def _lines(self, process: subprocess.Popen[bytes]) -> Iterator[str]:
        """Until it ends. Never blocks for long, so that a time-out can reach this thread."""
        assert process.stdout is not None
        pending, at_work = b"", time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while True:
                ready = selector.select(timeout=0.5)
                chunk = os.read(process.stdout.fileno(), 65536) if ready else b""
                *whole, pending = (pending + chunk).split(b"\n")
                yield from (line.decode(errors="replace") for line in whole)
                if not chunk and (ready or process.poll() is not None):
                    break
                if is_stage_at_work(self.workspace):
                    at_work = time.monotonic()
                elif time.monotonic() - at_work > self.patience:
                    raise TimedOutError("dvc", self.patience)
        process.wait()
        if pending:
            yield pending.decode(errors="replace")
