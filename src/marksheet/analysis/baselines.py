"""Which stored result each of a run's results is judged against."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from marksheet.analysis.policy import Policy
from marksheet.analysis.sides import newest_side, resolve_side
from marksheet.errors import UsageError
from marksheet.stats import Night, auto_baseline
from marksheet.store.runs import Acceptance, Entry, Manifest
from marksheet.store.store import PastVerdict, Store


class History:
    """A model's series as it stood when `run` was made, and the accepts given since."""

    def __init__(self, store: Store, run: Manifest, candidates: Sequence[Entry]) -> None:
        self.store, self.run, self.model = store, run, candidates[0].model
        self.candidates = candidates
        # A trial is a proposal for the head of the series, whatever its folder is called.
        step = None if run.trial else candidates[0].step
        self.series = [
            entry
            for entry in self._before_run(self.model)
            if step is None or entry.step is None or entry.step <= step
        ]
        self.verdicts: dict[str, list[PastVerdict]] = defaultdict(list)
        for verdict in store.past_verdicts(self.model):
            self.verdicts[verdict.run_id].append(verdict)
        self.acceptances = [a for a in store.archive.acceptances() if a.model == self.model]

    def baselines(self, rule: str) -> list[Entry]:
        if rule == "auto":
            return [found for entry in self.candidates if (found := self._auto(entry))]
        if rule == "previous":
            return list({entry.key: entry for entry in self.series}.values())
        if "@" in rule:
            return resolve_side(self.store, rule)
        beside = [entry for entry in self.run.entries if entry.model == rule]
        return newest_side([*self._before_run(rule), *beside])

    def standing(self, level: str, name: str, verdict: str) -> int:
        """For how many runs in a row this verdict has stood, counting this one."""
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

    def _auto(self, candidate: Entry) -> Entry | None:
        real = [e for e in self.series if e.benchmark == candidate.benchmark and not e.starter]
        alike = [entry for entry in real if entry.protocol == candidate.protocol]
        runs = {entry.run_id for entry in (*alike, candidate)}
        accepts = [a for a in self.acceptances if candidate.benchmark in a.benchmarks]
        accepted = next((a for a in reversed(accepts) if a.run_id in runs), None)
        if accepted and accepted.run_id == candidate.run_id:
            return candidate
        if not alike:
            # So that the verdict can name the other protocol.
            return real[-1] if real else None
        place = auto_baseline([self._night(e, accepted) for e in alike], candidate.sample_size)
        return None if place is None else alike[place]

    def _night(self, entry: Entry, accepted: Acceptance | None) -> Night:
        verdicts = self.verdicts[entry.run_id]
        regressed = any(v.gated and v.verdict == "regressed" for v in verdicts)
        improved = any(v.level == "composite" and v.verdict == "improved" for v in verdicts)
        # An accept overrules the moves that were made before it was given.
        overruled = accepted is not None and entry.started_at < accepted.accepted_at
        return Night(
            result=entry.origin,
            sample_size=entry.sample_size,
            improved=improved and not regressed and not overruled,
            accepted=accepted is not None and accepted.run_id == entry.run_id,
            regressed=regressed,
        )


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
