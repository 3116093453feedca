"""The `evaluate` stage. The model runs in a child process, so that its death is only a status."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from marksheet.pipeline.handoffs import Evaluated, Handoffs, Plan
from marksheet.pipeline.lifecycle import current_run
from marksheet.pipeline.request import Request
from marksheet.store.runs import Failure
from marksheet.workspace import Workspace


def evaluate(workspace: Workspace, key: str) -> None:
    handoffs = Handoffs(workspace)
    plan = Plan.load(handoffs.plan)
    if key not in plan.models or not plan.models[key].open_jobs:
        Evaluated(run_id=plan.run.run_id).save(handoffs.evaluated(key))
        return
    if run := current_run(workspace):
        # From here on it is a run, and is listed as interrupted if it goes no further.
        run.model_copy(update={"asked": True}).save(handoffs.open_run)
    fresh = account_so_far(workspace, plan, key).model_copy(
        update={"failures": [], "worth_retrying": False}
    )
    fresh.save(handoffs.evaluating(key))
    timeout = Request.of(plan.run.params, plan.run.flags).models[key].timeout
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "marksheet.pipeline.worker", key], cwd=workspace.root
    )
    try:
        status = worker.wait(timeout)
    except subprocess.TimeoutExpired:
        reason = (
            f"It was stopped after its `timeout` of {timeout:g} s. Raise that, or lower `limit`."
        )
        _end(worker)
        conclude(workspace, key, reason, worth_retrying=False)
    except BaseException:
        _end(worker)
        raise
    else:
        conclude(workspace, key, _death(status, workspace), worth_retrying=True)


def account_so_far(workspace: Workspace, plan: Plan, key: str) -> Evaluated:
    account = Evaluated.load_if_readable(Handoffs(workspace).evaluating(key))
    return (
        account
        if account and account.run_id == plan.run.run_id
        else Evaluated(run_id=plan.run.run_id)
    )


def conclude(workspace: Workspace, key: str, reason: str, *, worth_retrying: bool) -> None:
    """Write the stage's output: what the worker finished, and `reason` for whatever it did not."""
    handoffs = Handoffs(workspace)
    plan = Plan.load(handoffs.plan)
    account = account_so_far(workspace, plan, key)
    settled = {*account.results, *(name for f in account.failures for name in f.benchmarks)}
    jobs = plan.models[key].open_jobs if key in plan.models else []
    if unfinished := [job.benchmark for job in jobs if job.benchmark not in settled]:
        failure = Failure(stage="evaluate", model=key, benchmarks=unfinished, reason=reason)
        changes = {"failures": [*account.failures, failure], "worth_retrying": worth_retrying}
        account = account.model_copy(update=changes)
    account.save(handoffs.evaluated(key))


def _death(status: int, workspace: Workspace) -> str:
    if status == -signal.SIGKILL:
        return (
            "Its process was killed, most often for lack of memory. Free some, or use a smaller "
            "`dtype`. The next run goes on from where it stopped."
        )
    how = signal.strsignal(-status) if status < 0 else f"exit code {status}"
    return f"Its process ended early ({how}). See {workspace.log.relative_to(workspace.root)}."


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(worker.pid)
        for process in (*parent.children(recursive=True), parent):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    worker.wait()
