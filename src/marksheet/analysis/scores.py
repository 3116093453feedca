"""A result's scores, with clustered intervals: each metric, each slice, and its calibration."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from marksheet.analysis.columns import as_array
from marksheet.analysis.outcomes import load_outcomes
from marksheet.stats import calibration, paired_difference, score_interval
from marksheet.store.archive import Archive
from marksheet.store.results import ResultInfo
from marksheet.store.runs import CalibrationScore, Entry, Score, ScoredEntry, SliceScore
from marksheet.tasks.catalog import GRADERS
from marksheet.tasks.perturbations import REFERENCE_OF

# A column with more values than this is free text, which slices nothing.
_MOST_SLICE_VALUES = 100


# Rows of a result, as their places in it.
Places = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class _Sheet:
    cluster: NDArray[Any]
    # None where all items are of one class.
    classes: NDArray[Any] | None
    counted: Places
    chance: float
    # By the kind of slice, then its name.
    slices: dict[str, dict[str, Places]]


@dataclass(frozen=True, eq=False)
class _Marks:
    info: ResultInfo
    sheet: _Sheet
    # Both by metric.
    scores: dict[str, NDArray[Any]]
    applies: dict[str, NDArray[Any]]


def score_entry(archive: Archive, entry: Entry) -> ScoredEntry:
    info = archive.result(entry.result_id)
    return ScoredEntry(
        **dict(entry),
        **_figures(archive, info),
        calibration=_calibration(archive, entry) if entry.calibrates else None,
        scoring_path=info.scoring_path,
        scoring_path_reason=info.scoring_path_reason,
        seconds=0.0 if entry.reused else info.seconds,
    )


def _figures(archive: Archive, info: ResultInfo) -> dict[str, Any]:
    sheet = _sheet(archive, info.sheet)
    scores, truncated = archive.answers_table(
        info.result_id, ["scores", "truncated_tokens"]
    ).columns
    columns = {metric: pc.map_lookup(scores, metric, "first") for metric in info.metrics}
    marks = _Marks(
        info,
        sheet,
        {metric: as_array(column) for metric, column in columns.items()},
        {metric: as_array(column.is_valid()) for metric, column in columns.items()},
    )
    # Only perturbed copies come with items that are there just to be compared with.
    slices = _robustness(archive, marks) if len(sheet.counted) < info.n else _slices(marks)
    return {
        "scores": [s for metric in info.metrics if (s := _score(marks, metric, sheet.counted))],
        "slices": list(slices) if info.paired else [],
        "chance": sheet.chance,
        "truncated_items": np.count_nonzero(as_array(truncated)[sheet.counted]),
    }


@lru_cache(maxsize=32)
def _sheet(archive: Archive, name: str) -> _Sheet:
    table = archive.sheet_table(name, ["cluster", "class_name", "slices", "chance"])
    slices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, pairs in enumerate(table["slices"].to_pylist()):
        for kind, value in pairs:
            slices[kind][value].append(row)
    counted = np.flatnonzero(as_array(table["class_name"].is_valid()))
    return _Sheet(
        cluster=as_array(table["cluster"].combine_chunks().dictionary_encode().indices),
        classes=as_array(table["class_name"]) if len(table["class_name"].unique()) > 1 else None,
        counted=counted,
        chance=sum(as_array(table["chance"])[counted].tolist()) / len(counted),
        slices={
            kind: {value: np.array(rows) for value, rows in slices[kind].items()}
            for kind in sorted(slices)
        },
    )


def _score(marks: _Marks, metric: str, rows: Places) -> Score | None:
    """None where the metric applies to none of the items."""
    info, scores, classes = marks.info, marks.scores[metric], marks.sheet.classes
    if metric in info.totals:
        return Score(metric=metric, value=info.totals[metric], low=None, high=None, n=len(rows))
    if not (rows := rows[marks.applies[metric][rows]]).size:
        return None
    # A metric from -1 to 1 is moved to 0..1 for its interval, and back.
    start = -1 if info.grader and metric in GRADERS[info.grader].signed else 0
    estimate = score_interval(
        (scores[rows] - start) / (1 - start),
        marks.sheet.cluster[rows],
        classes=classes[rows] if classes is not None and metric == info.metrics[0] else None,
    )
    bounds = {name: start + (1 - start) * value for name, value in asdict(estimate).items()}
    return Score(metric=metric, n=len(rows), **bounds)


def _slices(marks: _Marks) -> Iterator[SliceScore]:
    grader = GRADERS.get(marks.info.grader or "")
    signed, private = (grader.signed, grader.private_slices) if grader else ((), ())
    for kind, members in marks.sheet.slices.items():
        if kind in private or len(members) > _MOST_SLICE_VALUES:
            continue
        for name in sorted(members):
            for metric in (marks.info.metrics[0], *signed):
                if score := _score(marks, metric, members[name]):
                    yield SliceScore(slice=kind, name=name, **dict(score))


def _robustness(archive: Archive, marks: _Marks) -> Iterator[SliceScore]:
    """For each kind of copy: its score, the drop from its original, and how often both agree."""
    info, sheet, headline = marks.info, marks.sheet, marks.info.metrics[0]
    predictions = as_array(archive.answers_table(info.result_id, ["prediction"])[0])
    original_of = {row: name for name, rows in sheet.slices["original"].items() for row in rows}
    for kind, reference in REFERENCE_OF.items():
        if (copies := sheet.slices["kind"].get(kind)) is None:
            continue
        row_of = {original_of[row]: row for row in sheet.slices["kind"][reference]}
        originals = [row_of[original_of[row]] for row in copies]
        clusters, scores = sheet.cluster[copies], marks.scores[headline]
        drop = paired_difference(scores[copies], scores[originals], clusters)
        same = predictions[copies] == predictions[originals]
        for metric, bounds in (
            (headline, asdict(score_interval(scores[copies], clusters))),
            ("drop", {"value": drop.delta, "low": drop.low, "high": drop.high}),
            ("consistency", asdict(score_interval(same, clusters))),
        ):
            yield SliceScore(slice="kind", name=kind, metric=metric, n=len(copies), **bounds)


def _calibration(archive: Archive, entry: Entry) -> CalibrationScore:
    outcomes = load_outcomes(archive, entry)
    found = calibration(outcomes.ranking, outcomes.gold, outcomes.cluster, outcomes.temperature)
    return CalibrationScore(
        temperature=found.temperature,
        skill=found.skill.value,
        low=found.skill.low,
        high=found.skill.high,
        ece=found.ece,
        reliability=[each._asdict() for each in found.reliability],
        coverage=[each._asdict() for each in found.coverage],
    )
