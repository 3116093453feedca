"""Made-up answers on benchmarks with the real cluster sizes, for the gate's simulation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from marksheet.stats import Judgement, Night, Pairing, Sample, auto_baseline, judge

ALPHA = 0.05
TOLERANCE = 0.01
ACCURACY = 0.6
# The correlation between two items of one cluster: of their scores, and of their flips.
CORRELATION = 0.2


@dataclass(frozen=True)
class Shape:
    name: str
    axis: str
    chance: float
    clusters_by_size: Mapping[int, int]


SUITE = (
    Shape("race_middle", "comprehension", 0.25, {1: 4, 2: 30, 3: 76, 4: 117, 5: 134, 6: 1}),
    Shape("race_high", "comprehension", 0.25, {1: 38, 2: 128, 3: 416, 4: 363, 5: 96, 6: 4}),
    Shape("record", "commonsense", 0.1, {1: 316, 2: 2}),  # a sample of 320 of its 10,000 queries
    Shape("mmlu", "knowledge", 0.25, {1: 14_042}),
    Shape("arc_easy", "reasoning", 0.25, {1: 2_376}),
    Shape("arc_challenge", "reasoning", 0.25, {1: 1_172}),
)
# All of ReCoRD is 10,000 queries on 7,481 passages. Only those totals are real here.
WHOLE_RECORD = Shape("record", "commonsense", 0.1, {1: 4_962, 2: 2_519})
SUITE_WITH_WHOLE_RECORD = tuple(WHOLE_RECORD if s.name == "record" else s for s in SUITE)
# The templates of six of BBQ's eleven categories.
BBQ_TEMPLATES = {
    8: 2, 12: 1, 16: 3, 32: 37, 40: 33, 48: 12, 64: 1, 72: 17, 80: 2, 96: 6,
    120: 5, 128: 6, 160: 3, 168: 1, 200: 15, 240: 1, 280: 2, 288: 1, 336: 2,
}  # fmt: skip
BBQ = (Shape("bbq", "safety", 1 / 3, BBQ_TEMPLATES),)

Answers = dict[str, np.ndarray]


class Exam:
    """A set of items, and one model that answers them night after night.

    Each item has a difficulty, uniform from 0 to 1, and is answered rightly if that is below the
    model's accuracy. Every night some items draw a new difficulty for that night alone, which
    flips answers and leaves the true accuracy as it was. Some items take all their draws from
    their cluster, so they are right together and flip together.
    """

    def __init__(
        self, shapes: Sequence[Shape], flips: float, limit: int | None, rng: np.random.Generator
    ) -> None:
        self.shapes = shapes
        self._rng = rng
        # Two nights then disagree on a share `flips` of the items.
        self._redrawn = 1 - math.sqrt(1 - flips / (2 * ACCURACY * (1 - ACCURACY)))
        self.clusters: dict[str, np.ndarray] = {}
        self._source: dict[str, np.ndarray] = {}
        first_label = 0
        for shape in shapes:
            sizes = _cluster_sizes(shape, limit, rng)
            cluster = np.repeat(np.arange(sizes.size), sizes)
            self.clusters[shape.name] = first_label + cluster
            first_label += sizes.size
            follows = rng.random(cluster.size) < math.sqrt(CORRELATION)
            own = sizes.size + np.arange(cluster.size)
            self._source[shape.name] = np.where(follows, cluster, own)
        self._difficulty = {shape.name: self._draw(shape.name) for shape in shapes}

    def _draw(self, name: str) -> np.ndarray:
        source = self._source[name]
        return self._rng.random(source.max() + 1, dtype=np.float32)[source]

    def answers(self, change: float | Mapping[str, float] = 0.0) -> Answers:
        """One night's scores, with the true accuracy moved by `change`: everywhere, or by name."""
        answers = {}
        for name, usual in self._difficulty.items():
            moved = change.get(name, 0.0) if isinstance(change, Mapping) else change
            draw = self._draw(name)
            # Given that a uniform draw is below a share, draw / share is uniform again.
            difficulty = np.where(draw < self._redrawn, draw / self._redrawn, usual)
            answers[name] = difficulty < ACCURACY + moved
        return answers

    def samples(self, answers: Answers) -> list[Sample]:
        return [
            Sample(s.name, answers[s.name], self.clusters[s.name], s.chance, s.axis, 1.0)
            for s in self.shapes
        ]

    def gate(self, baseline: Answers, candidate: Answers) -> list[Judgement]:
        pairings = [
            Pairing(
                name=shape.name,
                baseline=baseline[shape.name],
                candidate=candidate[shape.name],
                clusters=self.clusters[shape.name],
                chance=shape.chance,
                axis=shape.axis,
                weight=1.0,
                tolerance=TOLERANCE,
            )
            for shape in self.shapes
        ]
        return judge(pairings, {}, ALPHA, TOLERANCE)


def _cluster_sizes(shape: Shape, limit: int | None, rng: np.random.Generator) -> np.ndarray:
    sizes = np.repeat(list(shape.clusters_by_size), list(shape.clusters_by_size.values()))
    if limit is None:
        return sizes
    drawn = rng.choice(sizes, min(limit, sizes.size), replace=False)
    return drawn[: np.searchsorted(np.cumsum(drawn), limit) + 1]


def is_alarm(rows: Sequence[Judgement]) -> bool:
    return any(row.gated and row.verdict == "regressed" for row in rows)


def play_series(exam: Exam, changes: Sequence[float]) -> Iterator[bool]:
    """Whether the gate raises an alarm on each night after the first, with the `auto` baseline.

    `changes` holds each of those nights' true accuracy, less that of the first.
    """
    results = [exam.answers()]
    size = sum(scores.size for scores in results[0].values())
    history = [Night("0", size, improved=False, accepted=False)]
    for change in changes:
        baseline = auto_baseline(history, size)
        assert baseline is not None  # every night has the same sample
        results.append(exam.answers(change))
        rows = exam.gate(results[baseline], results[-1])
        alarm = is_alarm(rows)
        improved = any(row.level == "composite" and row.verdict == "improved" for row in rows)
        history.append(Night(str(len(history)), size, improved and not alarm, False, alarm))
        yield alarm


SLOW_DECAY = tuple(-0.003 * night for night in range(1, 11))
CLIMB_AND_FALL = (*(0.01 * night for night in range(1, 11)), 0.02)
HALF_A_POINT = (-0.005,)
