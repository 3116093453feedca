"""Which stored result each of a run's results is judged against."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property

from marksheet.analysis.pairing import pair_up
from marksheet.analysis.policy import Policy
from marksheet.analysis.remembering import cache_of, placed
from marksheet.analysis.sides import (
    fixed_baseline,
    is_imported,
    is_late_import,
    newest_side,
    resolve_side,
)
from marksheet.errors import UsageError
from marksheet.stats import Night, auto_baseline
from marksheet.store.runs import Acceptance, Entry, Manifest
from marksheet.store.store import PastVerdict, Store


class History:
    """A model's series as it stood when `run` was made, and the accepts given since."""

    def __init__(self, store: Store, run: Manifest, candidates: Sequence[Entry]) -> None:
        self.store, self.run, self.model = store, run, candidates[0].model
        self.candidates = candidates
        self.acceptances = [a for a in store.archive.acceptances() if a.model == self.model]
        # A long series is slow to read, so it is read only for what the cache lacks.
        self._cache = cache_of(store.archive)
        accepts = [accept.model_dump(mode="json") for accept in self.acceptances]
        self._inputs = [store.stamp_before(run.started_at), run.trial, placed(candidates), accepts]

    @cached_property
    def series(self) -> list[Entry]:
        """Without what came late, which must not move an existing baseline unless accepted."""
        series, candidate = self._before_run(self.model), self.candidates[0]
        late = set() if candidate.backfilled else _late_backfill(series)
        if not is_imported(candidate):
            late |= {entry.run_id for entry in series if is_late_import(entry)}
        late -= {accept.run_id for accept in self.acceptances}
        return [entry for entry in series if entry.run_id not in late]

    @cached_property
    def verdicts(self) -> dict[str, list[PastVerdict]]:
        verdicts = defaultdict(list)
        for verdict in self.store.past_verdicts(self.model):
            verdicts[verdict.run_id].append(verdict)
        return verdicts

    def baselines(self, rule: str) -> list[Entry]:
        if "@" in rule:
            return fixed_baseline(self.store, rule)
        beside = [entry for entry in self.run.entries if entry.model == rule]
        inputs = ["baselines", self._inputs, rule, placed(beside)]
        return self._cache.get(list[Entry], inputs, lambda: self._baselines(rule, beside))

    def standing(self, level: str, name: str, verdict: str) -> int:
        """For how many runs in a row this verdict has stood, counting this one."""
        inputs = ["standing", self._inputs, level, name, verdict]
        return self._cache.get(int, inputs, lambda: self._standing(level, name, verdict))

    def _baselines(self, rule: str, beside: Sequence[Entry]) -> list[Entry]:
        if rule == "auto":
            return [found for entry in self.candidates if (found := self._auto(entry))]
        if rule == "previous":
            return [found for entry in self.candidates if (found := self._previous(entry))]
        return newest_side([*self._before_run(rule), *beside])

    def _standing(self, level: str, name: str, verdict: str) -> int:
        count = 1
        for run_id in reversed({entry.run_id: None for entry in self.series}):
            earlier = [
                v.verdict for v in self.verdicts[run_id] if (v.level, v.name) == (level, name)
            ]
            if earlier and earlier[0] != verdict:
                break
            count += len(earlier)
        return count

    def _before_run(self, model: str) -> list[Entry]:
        return [e for e in self.store.series(model) if e.started_at < self.run.started_at]

    def _histories(self, candidate: Entry) -> list[list[Entry]]:
        """Where to look: at steps up to the candidate's; then, as after a restart, at all."""
        real = [e for e in self.series if e.benchmark == candidate.benchmark and not e.starter]
        # A trial is a proposal for the head of the series, whatever its folder is called.
        if self.run.trial or candidate.step is None:
            return [real]
        earlier = [entry for entry in real if (entry.step or 0) <= candidate.step]
        return [earlier] if candidate.backfilled else [earlier, real]

    def _previous(self, candidate: Entry) -> Entry | None:
        history = next(filter(None, self._histories(candidate)), [])
        paired = [entry for entry in history if entry.paired]
        as_large = [entry for entry in paired if _reach(entry) >= candidate.sample_size]
        return next(reversed(as_large or paired or history), None)

    def _auto(self, candidate: Entry) -> Entry | None:
        accepts = [a for a in self.acceptances if candidate.benchmark in a.benchmarks]
        histories = self._histories(candidate)
        for history in histories:
            alike = [e for e in history if e.protocol == candidate.protocol and e.paired]
            runs = {entry.run_id for entry in (*alike, candidate)}
            accepted = next((a for a in reversed(accepts) if a.run_id in runs), None)
            if accepted and accepted.run_id == candidate.run_id:
                return candidate
            while (found := self._by_rule(alike, accepted, candidate)) is not None:
                if self._pairs(found, candidate):
                    return found
                alike = [entry for entry in alike if entry.sheet != found.sheet]
        # One that cannot be paired, so that the verdict can say why.
        last = histories[-1][-1] if histories[-1] else None
        return last if last and not self._pairs(last, candidate) else None

    def _by_rule(
        self, history: Sequence[Entry], accepted: Acceptance | None, candidate: Entry
    ) -> Entry | None:
        nights = [self._night(entry, accepted) for entry in history]
        sizes = [candidate.sample_size]
        # A first larger run must not clear a regression that stands on the smaller sample.
        if nights and nights[-1].regressed and not nights[-1].accepted:
            smaller = {n.sample_size for n in nights if 0 < n.sample_size < candidate.sample_size}
            sizes += sorted(smaller, reverse=True)
        places = (auto_baseline(nights, size) for size in sizes)
        return next((history[place] for place in places if place is not None), None)

    def _pairs(self, base: Entry, candidate: Entry) -> bool:
        return not isinstance(pair_up(self.store.archive, base, candidate), str)

    def _night(self, entry: Entry, accepted: Acceptance | None) -> Night:
        verdicts = self.verdicts[entry.run_id]
        regressed = any(v.gated and v.verdict == "regressed" for v in verdicts)
        improved = any(v.level == "composite" and v.verdict == "improved" for v in verdicts)
        compared = any(
            v.name == entry.benchmark and v.verdict != "not_comparable" for v in verdicts
        )
        is_accepted = accepted is not None and accepted.run_id == entry.run_id
        # An accept overrules the moves that were made before it was given.
        overruled = accepted is not None and entry.started_at < accepted.accepted_at
        return Night(
            result=entry.origin,
            # A night that failed the gate starts no baseline, even for a sample of a new size.
            sample_size=0 if regressed and compared and not is_accepted else _reach(entry),
            improved=improved and not regressed and not overruled,
            accepted=is_accepted,
            regressed=regressed,
        )


def _reach(entry: Entry) -> int:
    """The largest sample that it can be the baseline of. All of a file that grows is still all."""
    whole = entry.edition == "custom" and entry.sample_size == entry.available
    return sys.maxsize if whole else entry.sample_size


def _late_backfill(series: Sequence[Entry]) -> set[str]:
    """The runs of early checkpoints that were scored once the series had begun."""
    first = min((e.started_at for e in series if not e.backfilled), default=None)
    return {e.run_id for e in series if first and e.backfilled and e.started_at > first}


def accept(store: Store, name: str, policy: Policy) -> list[Entry]:
    """Make a side the `auto` baseline of its model, and return the results that it holds."""
    model = name.partition("@")[0]
    if (rule := policy.baseline(model)) != "auto":
        raise UsageError(
            f"{model} has `baseline: {rule}` in params.yaml, which accept does not move. "
            "Change that line, or remove it to get the automatic baseline."
        )
    side = [entry for entry in resolve_side(store, name) if not entry.starter]
    if not side:
        raise UsageError("Starter scores are never a baseline. Run on real data first (--data).")
    if not (side := [entry for entry in side if entry.paired]):
        raise UsageError(f"{name} has totals only, and a baseline needs a score for each item.")
    # A side named without a run may come from several; each benchmark takes its own.
    runs = {entry.run_id: store.archive.manifest(entry.run_id) for entry in side}
    if any(run.trial for run in runs.values()):
        raise UsageError(f"{name} is a trial, which is never a baseline. Run it for real first.")
    for run_id in runs:
        benchmarks = [entry.benchmark for entry in side if entry.run_id == run_id]
        store.archive.add_acceptance(
            Acceptance(
                model=model, run_id=run_id, benchmarks=benchmarks, accepted_at=datetime.now(UTC)
            )
        )
    return side
