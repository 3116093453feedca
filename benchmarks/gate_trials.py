"""Plays simulated nights through the gate and its rivals, and counts what happened."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

from benchmarks.rival_gates import RIVALS
from benchmarks.simulated_nights import ACCURACY, Exam, Shape, is_alarm, play_series
from marksheet.stats import Judgement, combine, score_interval

GATE = "Marksheet"
Outcomes = dict[str, list[bool]]


@dataclass(frozen=True)
class Setting:
    name: str
    shapes: Sequence[Shape]
    flips: float
    limit: int | None = None

    def new_exam(self, rng: np.random.Generator) -> Exam:
        return Exam(self.shapes, self.flips, self.limit, rng)


@dataclass
class Tally:
    by_method: Outcomes = field(default_factory=lambda: defaultdict(list))
    by_row: Outcomes = field(default_factory=lambda: defaultdict(list))


def unchanged_nights(
    setting: Setting, nights: int, rng: np.random.Generator
) -> tuple[Tally, list[Judgement]]:
    """False alarms by method, coverage by row, and the gated rows that state a smallest drop.

    Each night has a new baseline, so the figures are averages over baselines.
    """
    tally, stating = Tally(), []
    for _ in range(nights):
        exam = setting.new_exam(rng)
        baseline, candidate = exam.answers(), exam.answers()
        rows = exam.gate(baseline, candidate)
        tally.by_method[GATE].append(is_alarm(rows))
        for method, rival in RIVALS.items():
            tally.by_method[method].append(any(rival(baseline[b], candidate[b]) for b in baseline))
        for row in rows:
            tally.by_row[f"{row.level} {row.name}"].append(row.low <= 0 <= row.high)
            # A lucky baseline can state a drop that is more than the model truly has to lose.
            if row.gated and row.smallest_drop and _raw_drop(row, setting.shapes) <= ACCURACY:
                stating.append(row)
    return tally, stating


def score_coverage(setting: Setting, nights: int, rng: np.random.Generator) -> Outcomes:
    """Whether each benchmark's interval, and the composite's, holds the true score."""
    by_axis = defaultdict(list)
    for shape in setting.shapes:
        by_axis[shape.axis].append((ACCURACY - shape.chance) / (1 - shape.chance))
    true_composite = np.mean([np.mean(scores) for scores in by_axis.values()])

    covered = defaultdict(list)
    for _ in range(nights):
        exam = setting.new_exam(rng)
        samples = exam.samples(exam.answers())
        for sample in samples:
            score = score_interval(sample.scores, sample.clusters)
            covered[sample.name].append(score.low <= ACCURACY <= score.high)
        composite = combine(samples, {}).composite
        covered["composite"].append(composite.low <= true_composite <= composite.high)
    return covered


def dropped_nights(
    setting: Setting, stating: Sequence[Judgement], nights: int, rng: np.random.Generator
) -> Tally:
    """Plants a drop that a row stated, on new items, and sees whether that row is `regressed`.

    The rivals have no composite: they catch a drop if they flag any benchmark that it was put in.
    """
    tally = Tally()
    for _, stated in zip(range(nights), cycle(stating), strict=False):
        exam = setting.new_exam(rng)
        drop = _raw_drop(stated, setting.shapes)
        baseline = exam.answers()
        candidate = exam.answers(dict.fromkeys(stated.members, -drop))
        rows = {(row.level, row.name): row for row in exam.gate(baseline, candidate)}
        caught = rows[stated.level, stated.name].verdict == "regressed"
        tally.by_row[stated.name].append(caught)
        tally.by_method[GATE].append(caught)
        for method, rival in RIVALS.items():
            flagged = any(rival(baseline[name], candidate[name]) for name in stated.members)
            tally.by_method[method].append(flagged)
    return tally


def _raw_drop(row: Judgement, shapes: Sequence[Shape]) -> float:
    """The drop in each member's raw score that makes the row's smallest drop."""
    if row.level != "composite":
        return row.smallest_drop
    by_axis = defaultdict(list)
    for shape in shapes:
        by_axis[shape.axis].append(1 / (1 - shape.chance))
    return row.smallest_drop / float(np.mean([np.mean(gains) for gains in by_axis.values()]))


def series_alarms(
    setting: Setting, changes: Sequence[float], nights: int, rng: np.random.Generator
) -> np.ndarray:
    """Alarms, with a row for each series and a column for each of its nights."""
    count = -(-nights // len(changes))
    return np.array([list(play_series(setting.new_exam(rng), changes)) for _ in range(count)])
