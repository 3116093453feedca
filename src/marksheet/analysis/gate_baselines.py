"""The baselines that the gate used for a side when it was published, and those it uses today."""

from collections.abc import Sequence

from marksheet.analysis.baselines import History
from marksheet.analysis.comparison import Comparison
from marksheet.analysis.policy import Policy
from marksheet.store.runs import Entry, Manifest, VerdictRow
from marksheet.store.store import Store


def recorded_baselines(store: Store, side: Sequence[Entry]) -> list[Entry]:
    """A later `accept`, or an edit of params.yaml, does not move these."""
    named = [
        (row.baseline_run_id, row.baseline_model, entry.key)
        for run, entries in _by_run(store, side)
        for entry in entries
        for row in run.verdicts
        if (row.model, row.level, row.name) == (entry.model, "benchmark", entry.benchmark)
    ]
    runs = map(store.archive.manifest, {run_id for run_id, *_ in named if run_id})
    stored = {(run.run_id, entry.model, entry.key): entry for run in runs for entry in run.entries}
    # In the side's order, as the gate had them, so that its comparison is found in the cache.
    return [stored[name] for name in named if name in stored]


def todays_baselines(store: Store, side: Sequence[Entry], policy: Policy) -> list[Entry]:
    rule = policy.baseline(side[0].model)
    return [
        base
        for run, entries in _by_run(store, side)
        for base in History(store, run, entries).baselines(rule)
        if base.key in {entry.key for entry in entries}
    ]


def has_moved(comparison: Comparison, run: Manifest) -> bool:
    """Whether this comparison of one of the run's models has other baselines than the run had."""

    def baselines(rows: Sequence[VerdictRow]) -> set[tuple[str, str | None, str | None]]:
        own = [row for row in rows if (row.model, row.level) == (comparison.model, "benchmark")]
        return {(r.name, r.baseline_model, r.baseline_run_id) for r in own if r.baseline_run_id}

    return baselines(comparison.rows) != baselines(run.verdicts)


def with_standing(comparison: Comparison, run: Manifest) -> Comparison:
    """Adds for how many runs each verdict had stood, where the run recorded that very verdict."""

    def key(row: VerdictRow) -> tuple[object, ...]:
        return row.model, row.level, row.name, row.verdict, row.baseline_model, row.baseline_run_id

    stood = {key(row): row.standing for row in run.verdicts}
    rows = [row.model_copy(update={"standing": stood.get(key(row))}) for row in comparison.rows]
    return comparison.model_copy(update={"rows": rows})


def _by_run(store: Store, side: Sequence[Entry]) -> list[tuple[Manifest, list[Entry]]]:
    """A side that is named without a run may come from several."""
    return [
        (store.archive.manifest(run_id), [entry for entry in side if entry.run_id == run_id])
        for run_id in dict.fromkeys(entry.run_id for entry in side)
    ]
