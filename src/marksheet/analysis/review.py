"""A run, judged: what the terminal, the reports and the dashboard all draw."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from marksheet.analysis.baselines import History
from marksheet.analysis.comparison import Comparison, compare
from marksheet.analysis.compression import Retention, retention
from marksheet.analysis.pairing import why_unpaired
from marksheet.analysis.policy import Policy
from marksheet.analysis.scorecards import Ranking, Scorecard, ranking, scorecard
from marksheet.analysis.sentences import summarise
from marksheet.errors import ExitCode, UsageError
from marksheet.records import Record
from marksheet.store.runs import Manifest, ScoredEntry, Status, VerdictRow
from marksheet.store.store import Store
from marksheet.tasks.catalog import benchmarks_of

RunOutcome = Literal["regressed", "incomplete", "starter", "inconclusive", "not_comparable", "fine"]
_UNSETTLED = ("inconclusive", "not_comparable")


class Review(Record):
    run_id: str
    started_at: datetime
    status: Status
    trial: bool
    outcome: RunOutcome
    sentence: str
    scorecards: list[Scorecard]
    ranking: Ranking
    comparisons: list[Comparison]
    retention: list[Retention]
    # What failed or is missing. With any, the run does not pass.
    problems: list[str]
    notes: list[str]
    # The rows that `--strict` does not let pass, as "model: name".
    unsettled: list[str]

    def exit_code(self, *, strict: bool = False) -> ExitCode:
        if self.outcome == "regressed":
            return ExitCode.REGRESSED
        if self.outcome in ("incomplete", "starter"):
            return ExitCode.FAILED
        return ExitCode.INCONCLUSIVE if strict and self.unsettled else ExitCode.DONE


def review(store: Store, run: Manifest, policy: Policy) -> Review:
    by_model: dict[str, list[ScoredEntry]] = {}
    for entry in run.entries:
        by_model.setdefault(entry.model, []).append(entry)
    problems = [str(failure) for failure in run.failures] + _missing(run, policy)
    problems += [
        f"{entry.model} on {entry.benchmark}: {why_unpaired(store.archive, entry)}."
        for entry in run.entries
        if not entry.paired and store.archive.has_lost(entry)
    ]
    comparisons = []
    for model, entries in by_model.items():
        history = History(store, run, entries)
        try:
            baselines = history.baselines(policy.baseline(model))
        except UsageError as error:
            problems.append(f"{model}: its baseline is not in the store. {error}")
            baselines = []
        keys = {entry.key for entry in entries}
        found = compare(store.archive, [b for b in baselines if b.key in keys], entries, policy)
        rows = [_with_standing(row, history) for row in found.rows]
        comparisons.append(found.model_copy(update={"rows": rows}))
    outcome, sentence = _conclusion(run, comparisons, problems)
    return Review(
        run_id=run.run_id,
        started_at=run.started_at,
        status=run.status,
        trial=run.trial,
        outcome=outcome,
        sentence=sentence,
        scorecards=[scorecard(store.archive, entries, policy) for entries in by_model.values()],
        ranking=ranking(store.archive, list(by_model.values()), policy),
        comparisons=comparisons,
        retention=retention(store, run, policy),
        problems=problems,
        notes=[*_caveats(run), *run.notes],
        unsettled=_unsettled(run, comparisons, policy),
    )


def recorded(run: Manifest, judged: Review) -> Manifest:
    """The run with the scorecards and verdicts of its day, as the store keeps it."""
    return run.model_copy(
        update={
            "scorecards": [row for card in judged.scorecards for row in card.rows()],
            "verdicts": [row for comparison in judged.comparisons for row in comparison.rows],
        }
    )


def _with_standing(row: VerdictRow, history: History) -> VerdictRow:
    if row.verdict not in ("regressed", "improved"):
        return row
    return row.model_copy(update={"standing": history.standing(row.level, row.name, row.verdict)})


def _missing(run: Manifest, policy: Policy) -> list[str]:
    """What params.yaml now asks for, and the run neither has, nor failed on, nor left out."""
    if run.status != "complete" or run.imported:
        return []
    have = {(entry.model, entry.key) for entry in run.entries}
    lacking = {
        key: [
            name
            for name in benchmarks_of(model, policy.benchmarks)
            if (key, name) not in have and name in (run.flags.benchmarks or [name])
        ]
        for key, model in policy.settings.models.items()
        if key in (run.flags.models or [key])
    }
    return [
        f"{model} has no result on {', '.join(names)}, which params.yaml lists. Run again."
        for model, names in lacking.items()
        if names
    ]


def _conclusion(
    run: Manifest, comparisons: Sequence[Comparison], problems: Sequence[str]
) -> tuple[RunOutcome, str]:
    def about(*outcomes: str) -> str:
        return " ".join(
            summarise(c) for c in comparisons if c.outcome in outcomes and not c.starter
        )

    if regressions := about("regressed"):
        return "regressed", regressions + (" The run is also incomplete." if problems else "")
    if run.status in ("failed", "interrupted"):
        return "incomplete", f"The run {'failed' if run.status == 'failed' else 'was interrupted'}."
    if problems:
        return "incomplete", "The run is incomplete: some results are missing, so it does not pass."
    if any(entry.starter for entry in run.entries):
        return (
            "starter",
            "The run used starter data, which shows that all works but passes no gate.",
        )
    if about("inconclusive"):
        return "inconclusive", about(*_UNSETTLED)
    if about("not_comparable"):
        return "not_comparable", about("not_comparable", "fine")
    return "fine", about("fine") if len(
        comparisons
    ) == 1 else "Nothing gated regressed in any model."


def _caveats(run: Manifest) -> list[str]:
    notes = []
    if any(entry.sample_size < entry.available for entry in run.entries):
        notes.append(
            "This is a quick run, a smoke test on a sample: only a large change can show."
            + ("" if run.imported else " `marksheet run --full` scores every item.")
        )
    if starters := sorted({entry.key for entry in run.entries if entry.starter}):
        notes.append(
            f"Starter sets stand in for {', '.join(starters)}. They are small and model-written, "
            "and their scores are not benchmark scores. Pass --data with a folder of the real data."
        )
    if partial := sorted({entry.key for entry in run.entries if entry.edition == "partial"}):
        notes.append(
            f"The data of {', '.join(partial)} is partial: published scores do not compare."
        )
    if chosen := [*run.flags.models, *run.flags.benchmarks]:
        notes.append(f"The run was limited to {', '.join(chosen)}.")
    stock = {
        e.model: e
        for e in run.entries
        if e.scoring_path == "stock" and e.subject.backend == "shared_prefix"
    }
    notes += [
        f"{m} was scored by the stock path: {e.scoring_path_reason}" for m, e in stock.items()
    ]
    return notes


def _unsettled(run: Manifest, comparisons: Sequence[Comparison], policy: Policy) -> list[str]:
    rules = {entry.benchmark: policy.rule(entry) for entry in run.entries}
    watched = {name for name, rule in rules.items() if rule.own_tolerance and not rule.advisory}
    return [
        f"{row.model}: {row.name}"
        for comparison in comparisons
        for row in comparison.rows
        if row.verdict in _UNSETTLED
        and (row.level == "composite" or (row.level == "benchmark" and row.name in watched))
    ]
