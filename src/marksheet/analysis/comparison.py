"""Two sides, item by item: a verdict on each benchmark, each axis and the composite."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal

import numpy as np

from marksheet.analysis.changes import Change, changes_between, changes_in_items
from marksheet.analysis.diagnosis import SliceLoss, locate_losses
from marksheet.analysis.members import benchmark_of, pairings_of
from marksheet.analysis.outcomes import load_outcomes
from marksheet.analysis.pairing import Pair, pair_up
from marksheet.analysis.policy import Policy
from marksheet.analysis.remembering import cache_of, judged, placed
from marksheet.records import Record
from marksheet.stats import (
    EarlyWarning,
    Judgement,
    early_warning,
    judge,
    score_interval,
)
from marksheet.store.archive import Archive
from marksheet.store.results import IMPORTED_FAMILY
from marksheet.store.runs import STARTER_PREFIX, Entry, Level, VerdictRow
from marksheet.tasks.catalog import CALIBRATION

Outcome = Literal["regressed", "inconclusive", "not_comparable", "fine"]


class Comparison(Record):
    model: str
    # As `KEY@RUN`; None where there is none.
    baseline: str | None
    rows: list[VerdictRow]
    changes: list[Change]
    losses: list[SliceLoss]
    starter: bool
    # The command that removes a difference in the environment.
    rescore: str | None = None

    @property
    def composite(self) -> VerdictRow:
        return next(row for row in self.rows if row.level == "composite")

    @property
    def alarms(self) -> list[VerdictRow]:
        return [r for r in self.rows if r.floor_broken or (r.gated and r.verdict == "regressed")]

    @property
    def worth_showing(self) -> bool:
        """Whether its rows say more than its sentence."""
        return self.baseline is not None or bool(self.alarms)

    @property
    def outcome(self) -> Outcome:
        if self.alarms:
            return "regressed"
        if self.composite.verdict == "inconclusive":
            return "inconclusive"
        return "not_comparable" if self.composite.verdict == "not_comparable" else "fine"


def compare(
    archive: Archive, base: Sequence[Entry], candidate: Sequence[Entry], policy: Policy
) -> Comparison:
    inputs = ["comparison", placed(base), judged(candidate, policy)]
    return cache_of(archive).get(
        Comparison, inputs, lambda: _compare(archive, base, candidate, policy)
    )


def _compare(
    archive: Archive, base: Sequence[Entry], candidate: Sequence[Entry], policy: Policy
) -> Comparison:
    model = candidate[0].model
    bases, starter = {entry.key: entry for entry in base}, all(e.starter for e in candidate)
    pairs: dict[str, Pair] = {}
    rows: dict[str, VerdictRow] = {}
    for entry in candidate:
        other = bases.get(entry.key)
        found = "starter data" if entry.starter and not starter else pair_up(archive, other, entry)
        if isinstance(found, str):
            rows[entry.benchmark] = _not_comparable(
                model, "benchmark", entry.benchmark, found, other
            )
        else:
            pairs[entry.benchmark] = found

    settings = policy.settings
    pairings = [pairing for pair in pairs.values() for pairing in pairings_of(pair, policy)]
    summaries = []
    for seen in judge(pairings, settings.axes, settings.gate.alpha, policy.tolerance):
        row = _row(seen, [pairs[name] for name in dict.fromkeys(map(benchmark_of, seen.members))])
        if seen.level == "benchmark":
            rows[seen.name] = row
        else:
            summaries.append(row)
    if not any(row.level == "composite" for row in summaries):
        reason = "no benchmark that counts could be compared" if base else "no baseline"
        summaries.append(
            _not_comparable(model, "composite", "composite", reason, next(iter(base), None))
        )

    keys = {entry.key for entry in candidate}
    absent = [
        _not_comparable(model, "benchmark", e.benchmark, "the candidate has no result", e)
        for e in base
        if e.key not in keys
    ]
    floored = [_with_floor(archive, rows[e.benchmark], e, policy) for e in candidate]
    changes = _changes(list(pairs.values()))
    named = _usual([pair.base for pair in pairs.values()] or base) if base else None
    return Comparison(
        model=model,
        baseline=named and f"{named.model}@{named.run_id}",
        rows=[
            row.model_copy(update={"starter": starter or row.name.startswith(STARTER_PREFIX)})
            for row in (*floored, *absent, *summaries)
        ],
        changes=changes,
        losses=_losses(archive, list(pairs.values()), settings.gate.alpha),
        starter=starter,
        rescore=f"MARKSHEET_RUN={named.run_id} marksheet run --model {named.model} --rescore"
        if named
        and any(change.kind == "environment" for change in changes)
        and not named.result_id.startswith(IMPORTED_FAMILY)
        else None,
    )


def _early_warning(pairs: Sequence[Pair]) -> EarlyWarning | None:
    """Over the items that have option probabilities, which written replies do not."""
    before = np.concatenate([pair.before.gold_probability for pair in pairs])
    after = np.concatenate([pair.after.gold_probability for pair in pairs])
    clusters = np.concatenate([pair.after.cluster for pair in pairs])
    known = np.isfinite(before + after)
    return early_warning(before[known], after[known], clusters[known]) if known.any() else None


def _row(seen: Judgement, pairs: Sequence[Pair]) -> VerdictRow:
    base, warning = _usual([pair.base for pair in pairs]), _early_warning(pairs)
    metric = {"benchmark": pairs[0].after.info.metrics[0], "overall": "right_or_wrong"}
    shown = set(VerdictRow.model_fields)
    if (seen.level, seen.name) == ("axis", CALIBRATION):
        shown -= {"right_to_wrong", "wrong_to_right"}  # probabilities do not flip
    return VerdictRow(
        **{name: value for name, value in asdict(seen).items() if name in shown},
        model=pairs[0].candidate.model,
        metric=metric.get(seen.level, "above_chance"),
        baseline_model=base.model,
        baseline_run_id=base.run_id,
        baseline_value=seen.baseline,
        candidate_value=seen.candidate,
        left_out=sum(pair.left_out for pair in pairs),
        early_warning=warning and warning.delta,
        early_warning_z=warning and warning.z,
        available=sum(pair.candidate.available for pair in pairs),
    )


def _not_comparable(
    model: str, level: Level, name: str, reason: str, base: Entry | None
) -> VerdictRow:
    return VerdictRow(
        model=model,
        level=level,
        name=name,
        verdict="not_comparable",
        reason=reason,
        baseline_model=base and base.model,
        baseline_run_id=base and base.run_id,
    )


def _with_floor(archive: Archive, row: VerdictRow, entry: Entry, policy: Policy) -> VerdictRow:
    """A floor needs no baseline, and is held against the whole result."""
    floor, known = policy.rule(entry).floor, {"protocol": entry.protocol, "edition": entry.edition}
    if archive.has_lost(entry):
        return row.model_copy(update=known)
    outcomes = load_outcomes(archive, entry)
    metric = outcomes.info.metrics[0]
    if entry.paired:
        score = score_interval(outcomes.score, np.arange(len(outcomes)), outcomes.classes).value
    else:
        score = outcomes.info.totals[metric]
    if row.candidate_value is None and entry.paired:
        row = row.model_copy(update={"candidate_value": score, "metric": metric})
    if floor is None or entry.starter:
        return row.model_copy(update=known)
    # Rounded, so that a score of exactly the floor keeps it.
    return row.model_copy(
        update=known | {"floor": floor, "floor_broken": round(score - floor, 12) < 0}
    )


def _usual(entries: Sequence[Entry]) -> Entry:
    """An entry of the run that most of them come from."""
    [(run_id, _)] = Counter(entry.run_id for entry in entries).most_common(1)
    return next(entry for entry in entries if entry.run_id == run_id)


def _losses(archive: Archive, pairs: Sequence[Pair], alpha: float) -> list[SliceLoss]:
    """The benchmarks share `alpha`, so that it bounds false findings in the whole comparison."""
    moved = [pair for pair in pairs if pair.after.score.sum() < pair.before.score.sum()]
    return [
        loss
        for pair in moved
        for loss in locate_losses(
            archive,
            pair.candidate.benchmark,
            pair.candidate.dataset,
            pair.before,
            pair.after,
            alpha / len(moved),
        )
    ]


def _changes(pairs: Sequence[Pair]) -> list[Change]:
    found = [change for pair in pairs for change in changes_between(pair.base, pair.candidate)]
    for pair in pairs:
        found += changes_in_items(pair.candidate.key, pair.before, pair.after)
    return list(dict.fromkeys(found))
