"""Runs the stage that DVC names in DVC_STAGE, so that no user's text is ever part of a command."""

import os
import signal
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import psutil

from marksheet.errors import ExitCode, MarksheetError, UsageError, explain_crash
from marksheet.pipeline import lifecycle
from marksheet.pipeline.events import FLOW_VARIABLE, quiet_libraries, report_error, under_flow
from marksheet.progress import Progress
from marksheet.workspace import Workspace


def main() -> ExitCode:
    workspace, name = Workspace(Path.cwd()), os.environ.get("DVC_STAGE", "")
    if under_flow():
        threading.Thread(target=_end_with_the_flow, daemon=True).start()
    try:
        with nullcontext() if under_flow() else lifecycle.exclusive(workspace):
            return _run_or_abandon(workspace, name)
    except MarksheetError as error:
        report_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.FAILED


def _run_or_abandon(workspace: Workspace, name: str) -> ExitCode:
    try:
        return _run(workspace, name)
    except Exception as raised:
        error = explain_crash(raised, workspace.log)
        # The flow may still retry, so it closes its runs itself.
        if not under_flow():
            if isinstance(error, UsageError):
                lifecycle.close_run(workspace)
            lifecycle.abandon_run(workspace, "failed", str(error), name)
        raise error from None
    except KeyboardInterrupt:
        if not under_flow():
            lifecycle.abandon_run(workspace, "interrupted", "The run was stopped.", name)
        raise


def _run(workspace: Workspace, name: str) -> ExitCode:
    # Each stage imports only its own needs: some libraries take seconds.
    stage, _, key = name.partition("@")
    if stage == "evaluate":
        from marksheet.pipeline.evaluate import evaluate

        evaluate(workspace, key)
        return ExitCode.DONE
    with quiet_libraries(workspace.log) as progress:
        if stage == "fetch":
            from marksheet.pipeline.fetch import fetch

            opened = lifecycle.current_run(workspace) if under_flow() else None
            fetch(workspace, opened or lifecycle.open_bare_run(workspace, progress), progress)
        elif stage == "validate":
            from marksheet.pipeline.validate import validate

            validate(workspace, progress)
        elif stage == "plan":
            from marksheet.pipeline.plan import plan

            opened = lifecycle.current_run(workspace)
            plan(workspace, opened or lifecycle.open_bare_run(workspace, progress), progress)
        elif stage == "publish":
            return _publish(workspace, progress)
        else:
            raise UsageError(f'"{name}" is no stage. This is run by `dvc repro`, not by itself.')
    return ExitCode.DONE


def _publish(workspace: Workspace, progress: Progress) -> ExitCode:
    from marksheet.pipeline.publish import publish

    run = publish(workspace, progress)
    if not under_flow():
        for failure in run.failures:
            progress.warn(str(failure))
        progress.say(
            f"Run {run.run_id} is {run.status}. See it with `marksheet show {run.run_id}`."
        )
    return ExitCode.DONE if run.status == "complete" else ExitCode.FAILED


def _end_with_the_flow() -> None:
    """A killed flow frees the workspace, and its stage must not go on beside the next run."""
    try:
        flow = psutil.Process(int(os.environ[FLOW_VARIABLE]))
        while flow.is_running() and flow.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    # The flow starts each `dvc` in a process group of its own.
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main())
