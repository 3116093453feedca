"""One model's gate: a verdict on each benchmark, each axis, overall and the composite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from marksheet.stats.composite import Factors, axis_factors, check_members, composite_factors
from marksheet.stats.difference import (
    PairedDifference,
    Terms,
    benchmark_change,
    class_changes,
    measure,
    scaled,
)
from marksheet.stats.inputs import (
    Floats,
    Integers,
    Labels,
    as_paired_scores,
    balanced_mean,
    check_alpha,
    check_not_negative,
    number_shared_clusters,
    split_classes,
)
from marksheet.stats.sensitivity import items_needed, smallest_drop
from marksheet.stats.significance import holm

Verdict: TypeAlias = Literal[
    "not_comparable", "unchanged", "regressed", "improved", "held", "inconclusive"
]
Level: TypeAlias = Literal["benchmark", "axis", "overall", "composite"]

MIN_SHARED_ITEMS = 8
"""With fewer, even losing every item is not significant in a gate of eight tests at 5%."""

OVERALL_SHARE_OF_TOLERANCE = 0.25
_ROUNDING = 1e-12  # so that a drop of exactly the tolerance counts as one


@dataclass(frozen=True)
class Pairing:
    """One benchmark's scores from both sides, item by item.

    `identical` says that both sides are the very same result, not merely equal scores.
    """

    name: str
    baseline: ArrayLike
    candidate: ArrayLike
    clusters: Labels
    chance: float
    axis: str
    weight: float
    tolerance: float
    advisory: bool = False
    identical: bool = False
    classes: Labels = None
    """With a label for each item, the score is the mean of the classes' means."""
    shown: bool = True
    """If False it counts in its axis and the composite, but has no row and is not in `overall`."""


@dataclass(frozen=True)
class Judgement:
    """One row of the gate. Axes and the composite are above chance; the others are raw scores."""

    level: Level
    name: str
    verdict: Verdict
    gated: bool
    baseline: float
    candidate: float
    delta: float
    low: float
    high: float
    p_adjusted: float
    """One-sided in the direction of `delta`, after Holm's correction."""
    n: int
    tolerance: float
    right_to_wrong: int
    wrong_to_right: int
    smallest_drop: float | None
    """None if the row is unchanged, or has too few items or clusters to show any drop."""
    items_needed: int | None
    """For an inconclusive row, about how many items in all would settle it."""
    members: tuple[str, ...] = ()
    """The benchmarks that the row is made of."""


@dataclass(frozen=True, eq=False)
class _Benchmark:
    pairing: Pairing
    baseline: Floats
    candidate: Floats
    clusters: Integers
    terms: Terms
    right_or_wrong: bool
    right_to_wrong: int
    wrong_to_right: int
    baseline_mean: float
    candidate_mean: float
    room: float
    """How much the baseline has to lose."""


@dataclass(frozen=True, eq=False)
class _Row:
    level: Level
    name: str
    gated: bool
    tolerance: float
    parts: Sequence[tuple[float, _Benchmark]]
    terms: Terms

    @property
    def identical(self) -> bool:
        return all(benchmark.pairing.identical for _, benchmark in self.parts)


def judge(
    pairings: Sequence[Pairing], axis_weights: Mapping[str, float], alpha: float, tolerance: float
) -> list[Judgement]:
    """Rows for the benchmarks, then the axes, `overall` and the composite.

    If nothing changed, the chance that any gated row is `regressed` is at most `alpha`.
    `overall` and the composite are made of the benchmarks that have weight and are not advisory;
    a row with no such benchmark is left out. Pass only pairs that are comparable.
    """
    check_alpha(alpha)
    check_not_negative(tolerance, "tolerance")
    check_members(pairings, axis_weights)
    rows = _rows(pairings, axis_weights, tolerance)
    seen = {row: measure(row.terms) for row in rows}
    # The very same result cannot raise a false alarm, so it costs the other tests nothing.
    family = [row for row in rows if row.gated and not row.identical]

    judgements = []
    for row in rows:
        # A row that is only shown is corrected as one more test, without weakening the gated ones.
        tests = [seen[row], *(seen[other] for other in family if other is not row)]
        fell = seen[row].delta <= 0
        p_adjusted = holm([test.p_worse if fell else test.p_better for test in tests])[0]
        verdict = _verdict(row, seen[row], significant=p_adjusted <= alpha)
        judgements.append(_judgement(row, seen[row], verdict, p_adjusted, alpha / len(tests)))
    return judgements


def _verdict(row: _Row, seen: PairedDifference, significant: bool) -> Verdict:
    if row.identical:
        return "unchanged"
    if significant and seen.delta != 0 and abs(seen.delta) >= row.tolerance - _ROUNDING:
        return "regressed" if seen.delta < 0 else "improved"
    return "held" if seen.low > -row.tolerance else "inconclusive"


def _rows(
    pairings: Sequence[Pairing], axis_weights: Mapping[str, float], tolerance: float
) -> list[_Row]:
    sides = {p.name: as_paired_scores(p.baseline, p.candidate, f"{p.name}: ") for p in pairings}
    clusters = number_shared_clusters(
        {p.name: (p.clusters, sides[p.name][0].size) for p in pairings}
    )
    benchmarks = {p.name: _prepare(p, *sides[p.name], clusters[p.name]) for p in pairings}

    def row(level: Level, name: str, factors: Factors, gated: bool, tolerance: float) -> _Row:
        parts = [(factor, benchmarks[member]) for member, factor in factors.items()]
        terms = [term for factor, benchmark in parts for term in scaled(benchmark.terms, factor)]
        return _Row(level, name, gated, tolerance, parts, terms)

    shown = [pairing for pairing in pairings if pairing.shown]
    rows = [row("benchmark", p.name, {p.name: 1.0}, not p.advisory, p.tolerance) for p in shown]
    for axis, factors in axis_factors(pairings).items():
        rows.append(row("axis", axis, factors, False, tolerance))
    counted = composite_factors([p for p in pairings if not p.advisory], axis_weights)
    members = [benchmarks[name] for name in counted]
    if pooled := [member for member in members if member.right_or_wrong and member.pairing.shown]:
        rows.append(_overall(pooled, tolerance * OVERALL_SHARE_OF_TOLERANCE))
    if counted:
        rows.append(row("composite", "composite", counted, True, tolerance))
    return rows


def _overall(benchmarks: Sequence[_Benchmark], tolerance: float) -> _Row:
    """All items as one benchmark, which sees a small loss that is spread over every one."""
    change = benchmark_change(
        np.concatenate([benchmark.baseline for benchmark in benchmarks]),
        np.concatenate([benchmark.candidate for benchmark in benchmarks]),
        np.concatenate([benchmark.clusters for benchmark in benchmarks]),
    )
    # Every item counts alike here, so the two sides' scores must not be balanced either.
    raw = [
        _prepare(replace(b.pairing, classes=None), b.baseline, b.candidate, b.clusters)
        if len(b.terms) > 1
        else b
        for b in benchmarks
    ]
    parts = [(benchmark.baseline.size / change.n, benchmark) for benchmark in raw]
    return _Row("overall", "overall", True, tolerance, parts, [(1.0, change)])


def _prepare(
    pairing: Pairing, baseline: Floats, candidate: Floats, clusters: Integers
) -> _Benchmark:
    check_not_negative(pairing.tolerance, f"{pairing.name}: tolerance")
    if pairing.identical and not np.array_equal(baseline, candidate):
        raise ValueError(f"{pairing.name}: marked as the very same result, but the scores differ")
    was_right, was_wrong = baseline == 1, baseline == 0
    is_right, is_wrong = candidate == 1, candidate == 0
    classes = split_classes(pairing.classes, baseline.size, f"{pairing.name}: ")
    baseline_mean = balanced_mean(baseline, classes)
    return _Benchmark(
        pairing=pairing,
        baseline=baseline,
        candidate=candidate,
        clusters=clusters,
        terms=class_changes(baseline, candidate, clusters, classes),
        right_or_wrong=bool(np.all((was_right | was_wrong) & (is_right | is_wrong))),
        right_to_wrong=int(np.count_nonzero(was_right & is_wrong)),
        wrong_to_right=int(np.count_nonzero(was_wrong & is_right)),
        baseline_mean=baseline_mean,
        candidate_mean=balanced_mean(candidate, classes),
        room=baseline_mean - min(float(baseline.min()), 0.0),
    )


def _judgement(
    row: _Row, seen: PairedDifference, verdict: Verdict, p_adjusted: float, level: float
) -> Judgement:
    above_chance = row.level in ("axis", "composite")
    zero = sum(factor * b.pairing.chance for factor, b in row.parts) if above_chance else 0.0
    room = sum(factor * b.room for factor, b in row.parts)
    visible = needed = None
    if verdict != "unchanged":
        visible = smallest_drop(row.terms, seen, level, row.tolerance, room)
    if verdict == "inconclusive":
        needed = items_needed(row.terms, seen, level, row.tolerance)
    return Judgement(
        level=row.level,
        name=row.name,
        verdict=verdict,
        gated=row.gated,
        baseline=sum(factor * b.baseline_mean for factor, b in row.parts) - zero,
        candidate=sum(factor * b.candidate_mean for factor, b in row.parts) - zero,
        delta=seen.delta,
        low=seen.low,
        high=seen.high,
        p_adjusted=p_adjusted,
        n=seen.n,
        tolerance=row.tolerance,
        right_to_wrong=sum(b.right_to_wrong for _, b in row.parts if b.pairing.shown),
        wrong_to_right=sum(b.wrong_to_right for _, b in row.parts if b.pairing.shown),
        smallest_drop=visible,
        items_needed=needed,
        members=tuple(b.pairing.name for _, b in row.parts),
    )
