"""A result's scores, with clustered intervals: each metric, each slice, and its calibration."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from marksheet.analysis.outcomes import load_outcomes
from marksheet.stats import calibration, paired_difference, score_interval
from marksheet.store.archive import Archive
from marksheet.store.results import ResultInfo
from marksheet.store.runs import CalibrationScore, Entry, Score, ScoredEntry, SliceScore
from marksheet.tasks.catalog import GRADERS
from marksheet.tasks.perturbations import REFERENCE_OF

# A column with more values than this is free text, which slices nothing.
_MOST_SLICE_VALUES = 100


@dataclass(frozen=True)
class _Row:
    cluster: str
    class_name: str | None
    slices: dict[str, str]
    chance: float
    scores: dict[str, float]
    prediction: str | None
    truncated_tokens: int


def score_entry(archive: Archive, entry: Entry) -> ScoredEntry:
    info = archive.result(entry.result_id)
    sheet = archive.sheet_table(info.sheet, ["cluster", "class_name", "slices", "chance"])
    answers = archive.answers_table(info.result_id, ["scores", "prediction", "truncated_tokens"])
    rows = [
        _Row(**asked | given | {"slices": dict(asked["slices"]), "scores": dict(given["scores"])})
        for asked, given in zip(sheet.to_pylist(), answers.to_pylist(), strict=True)
    ]
    counted = [row for row in rows if row.class_name is not None]
    # Only perturbed copies come with items that are there just to be compared with.
    slices = _robustness(info, rows) if len(counted) < len(rows) else _slices(info, rows)
    return ScoredEntry(
        **dict(entry),
        scores=[score for metric in info.metrics if (score := _score(info, metric, counted))],
        slices=list(slices) if info.paired else [],
        chance=sum(row.chance for row in counted) / len(counted),
        calibration=_calibration(archive, entry) if entry.calibrates else None,
        truncated_items=sum(row.truncated_tokens > 0 for row in counted),
        scoring_path=info.scoring_path,
        scoring_path_reason=info.scoring_path_reason,
        seconds=0.0 if entry.reused else info.seconds,
    )


def _score(info: ResultInfo, metric: str, rows: Sequence[_Row]) -> Score | None:
    """None where the metric applies to none of the items."""
    if metric in info.totals:
        return Score(metric=metric, value=info.totals[metric], low=None, high=None, n=len(rows))
    if not (rows := [row for row in rows if metric in row.scores]):
        return None
    # A metric from -1 to 1 is moved to 0..1 for its interval, and back.
    start = -1 if info.grader and metric in GRADERS[info.grader].signed else 0
    estimate = score_interval(
        [(row.scores[metric] - start) / (1 - start) for row in rows],
        [row.cluster for row in rows],
        classes=[row.class_name for row in rows] if metric == info.metrics[0] else None,
    )
    bounds = {name: start + (1 - start) * value for name, value in asdict(estimate).items()}
    return Score(metric=metric, n=len(rows), **bounds)


def _slices(info: ResultInfo, rows: Sequence[_Row]) -> Iterator[SliceScore]:
    groups: dict[str, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for kind, name in row.slices.items():
            groups[kind][name].append(row)
    grader = GRADERS.get(info.grader or "")
    signed, private = (grader.signed, grader.private_slices) if grader else ((), ())
    for kind, members in sorted(groups.items()):
        if kind in private or len(members) > _MOST_SLICE_VALUES:
            continue
        for name in sorted(members):
            for metric in (info.metrics[0], *signed):
                if score := _score(info, metric, members[name]):
                    yield SliceScore(slice=kind, name=name, **dict(score))


def _robustness(info: ResultInfo, rows: Sequence[_Row]) -> Iterator[SliceScore]:
    """For each kind of copy: its score, the drop from its original, and how often both agree."""
    headline = info.metrics[0]
    by_kind: dict[str, dict[str, _Row]] = defaultdict(dict)
    for row in rows:
        by_kind[row.slices["kind"]][row.slices["original"]] = row
    for kind, reference in REFERENCE_OF.items():
        if not (pairs := [(row, by_kind[reference][name]) for name, row in by_kind[kind].items()]):
            continue
        clusters = [copy.cluster for copy, _ in pairs]
        copied, original = ([pair[side].scores[headline] for pair in pairs] for side in (0, 1))
        drop = paired_difference(copied, original, clusters)
        same = [copy.prediction == clean.prediction for copy, clean in pairs]
        for metric, bounds in (
            (headline, asdict(score_interval(copied, clusters))),
            ("drop", {"value": drop.delta, "low": drop.low, "high": drop.high}),
            ("consistency", asdict(score_interval(same, clusters))),
        ):
            yield SliceScore(slice="kind", name=kind, metric=metric, n=len(pairs), **bounds)


def _calibration(archive: Archive, entry: Entry) -> CalibrationScore:
    outcomes = load_outcomes(archive, entry)
    found = calibration(outcomes.ranking, outcomes.gold, outcomes.cluster)
    return CalibrationScore(
        temperature=found.temperature,
        skill=found.skill.value,
        low=found.skill.low,
        high=found.skill.high,
        ece=found.ece,
        reliability=[each._asdict() for each in found.reliability],
        coverage=[each._asdict() for each in found.coverage],
    )
