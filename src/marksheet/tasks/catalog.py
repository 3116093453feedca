"""The built-in benchmarks, and the list that params.yaml makes of them."""

from dataclasses import replace

from marksheet.errors import suggest
from marksheet.settings import BenchmarkSettings, ParamsFile
from marksheet.tasks import arc, mmlu, race, record
from marksheet.tasks.benchmark import Benchmark

TASKS = {task.name: task for task in (*race.TASKS, *record.TASKS, *mmlu.TASKS, *arc.TASKS)}

# A composite means the same from release to release only if these never change.
SUITE_V1 = ("race_middle", "race_high", "record", "mmlu", "arc_easy", "arc_challenge")


def builtin(name: str, form: str | None = None, shots: int = 0) -> Benchmark:
    task = TASKS[name]
    return Benchmark(name, task, form or next(iter(task.forms)), shots, task.axis)


def configured_benchmarks(params: ParamsFile) -> dict[str, Benchmark]:
    entries = params.settings.benchmarks
    if entries is None:
        entries = dict.fromkeys(SUITE_V1, BenchmarkSettings())
    if not entries:
        message = "no benchmark is listed. Name some, or remove the key to get the standard suite."
        raise params.source.error(["benchmarks"], message)
    benchmarks = {name: _configured(name, entries, params) for name in entries}
    axes = {task.axis for task in TASKS.values()} | {b.axis for b in benchmarks.values()}
    for axis in params.settings.axes:
        if axis not in axes:
            message = f'unknown axis "{axis}". {suggest(axis, sorted(axes))}'
            raise params.source.error(["axes", axis], message)
    return benchmarks


def _configured(name: str, entries: dict[str, BenchmarkSettings], params: ParamsFile) -> Benchmark:
    entry, here = entries[name], ["benchmarks", name]
    base = entry.extends or name
    if base not in TASKS:
        message = f'unknown benchmark "{base}". {suggest(base, TASKS)}'
        raise params.source.error([*here, "extends"], message)
    if name in TASKS and base != name:
        message = f"{name} is a built-in benchmark, so it cannot extend {base}. Use another key."
        raise params.source.error([*here, "extends"], message)
    forms = TASKS[base].forms
    if entry.form is not None and entry.form not in forms:
        message = f'{base} has no form "{entry.form}". {suggest(entry.form, forms)}'
        raise params.source.error([*here, "form"], message)
    # The same questions count once: under their own name if it is listed, else the first time.
    relatives = [key for key, other in entries.items() if (other.extends or key) == base]
    counted = base if base in entries else relatives[0]
    return replace(
        builtin(base, entry.form, entry.shots or 0),
        name=name,
        axis=entry.axis or TASKS[base].axis,
        weight=float(name == counted) if entry.weight is None else entry.weight,
        tolerance=entry.tolerance,
        floor=entry.floor,
        advisory=entry.advisory,
    )
