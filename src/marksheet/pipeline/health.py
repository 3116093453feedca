"""What `marksheet doctor` looks at: all that a run needs, without scoring anything."""

import platform
import shutil
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from marksheet.backends.devices import choose_device
from marksheet.datasets import load_corrections, verify_release
from marksheet.errors import ExitCode, MarksheetError, explain_crash
from marksheet.pipeline.dvc_project import DvcProject
from marksheet.pipeline.events import quiet_libraries
from marksheet.pipeline.pins import pin_model
from marksheet.pipeline.request import Request, mirror_folder
from marksheet.records import Record
from marksheet.settings import read_params
from marksheet.store.runs import Flags
from marksheet.store.store import Store
from marksheet.workspace import Workspace

_LIBRARIES = ("marksheet", "torch", "transformers", "lm_eval", "prefect", "dvc", "duckdb")
_LEAST_FREE_BYTES = 10**9


class Check(Record):
    name: str
    detail: str
    # What a run would end with for this reason.
    exit_code: ExitCode = ExitCode.DONE


def check_health(workspace: Workspace) -> list[Check]:
    checks = []

    def check(name: str, look: Callable[[], str]) -> bool:
        try:
            checks.append(Check(name=name, detail=look()))
        except Exception as raised:
            error = explain_crash(raised, workspace.log)
            checks.append(Check(name=name, detail=str(error), exit_code=error.exit_code))
        return not checks[-1].exit_code

    with quiet_libraries(workspace.log):
        check("versions", _versions)
        check("device", lambda: choose_device(None))
        if check("settings", partial(_settings, workspace)):
            request = _request(workspace)
            check("pipeline", partial(_pipeline, workspace))
            for key in request.models:
                check(f"model {key}", partial(_model, workspace, request, key))
            for name in request.datasets:
                check(f"data {name}", partial(_dataset, workspace, name))
        check("store", partial(_store, workspace))
        check("disk", partial(_disk, workspace))
    return checks


def _request(workspace: Workspace) -> Request:
    read_params(workspace.params)
    return Request.of(workspace.params.read_text(encoding="utf-8-sig"), Flags())


def _versions() -> str:
    libraries = (f"{name} {version(name)}" for name in _LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def _settings(workspace: Workspace) -> str:
    request = _request(workspace)
    mirror = mirror_folder(workspace, request, Flags())
    counts = f"{len(request.models)} models, {len(request.datasets)} datasets"
    return f"{counts}, limit {request.limit or 'none'}, mirror {mirror or 'none'}"


def _pipeline(workspace: Workspace) -> str:
    project = DvcProject.of(workspace)
    return f"{len(project.stages)} stages, {'a' if project.has_remote else 'no'} DVC remote"


def _model(workspace: Workspace, request: Request, key: str) -> str:
    notes: list[str] = []
    pin = pin_model(workspace, key, request.models[key], notes.append, nonce="")
    revision = f" at {pin.revision[:12]}" if pin.revision else ""
    return ". ".join([f"{pin.id}{revision}, {pin.subject.dtype} on {pin.device}", *notes])


def _dataset(workspace: Workspace, name: str) -> str:
    load_corrections(workspace.corrections(name))
    held = verify_release(workspace.data / name)
    if held is None:
        return "not fetched yet"
    editions = ", ".join(dict.fromkeys(held.editions.values()))
    return f"{sum(held.test_counts.values()):,} items, {editions}, from {held.origin}"


def _store(workspace: Workspace) -> str:
    store = Store(workspace.store)
    runs = [store.archive.manifest(run_id) for run_id in store.archive.run_ids()]
    results = {entry.result_id for run in runs for entry in run.entries}
    for sheet in {store.archive.result(result_id).sheet for result_id in results}:
        store.archive.sheet_table(sheet)
    for result_id in results:
        store.archive.answers_table(result_id)
    latest = store.latest_run()
    summary = f"{len(runs)} runs and {len(results)} results, all readable"
    return f"{summary}; the latest run is {latest.status}" if latest else summary


def _disk(workspace: Workspace) -> str:
    store = Store(workspace.store).database
    # Publishing works on a copy of the database.
    needed = _LEAST_FREE_BYTES + (store.stat().st_size if store.exists() else 0)
    free = shutil.disk_usage(workspace.root).free
    if free < needed:
        raise MarksheetError(f"Only {free / 1e9:.1f} GB are free. Free {needed / 1e9:.1f} GB.")
    return f"{free / 1e9:.0f} GB free"
