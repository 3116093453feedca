"""Scorecards, and the ranking of a run's models."""

from collections.abc import Sequence
from dataclasses import asdict

from marksheet.analysis.outcomes import Outcomes, line_up, load_outcomes
from marksheet.analysis.policy import Policy
from marksheet.records import Record
from marksheet.stats import Estimate, Sample, combine, rank
from marksheet.store.archive import Archive
from marksheet.store.runs import Entry, Level, ScorecardRow, ScoredEntry


class Line(Record):
    """A benchmark's raw score, or an axis or the composite, on which chance is 0."""

    level: Level
    name: str
    value: float
    low: float
    high: float
    chance: float
    # The interval holds the chance level.
    at_chance: bool
    n: int
    weight: float
    edition: str
    protocol: str
    axis: str | None = None
    truncated_items: int = 0
    reused: bool = False


class Scorecard(Record):
    model: str
    benchmarks: list[Line]
    axes: list[Line]
    composite: Line | None
    # Axes that params.yaml asks for and this card lacks; its composite is of the others.
    missing_axes: list[str]
    # The axes and the composite are of starter sets, and say nothing about the model.
    starter: bool

    @property
    def lines(self) -> list[Line]:
        return [*self.benchmarks, *self.axes, *([self.composite] if self.composite else [])]

    def rows(self) -> list[ScorecardRow]:
        shown = {"level", "name", "value", "low", "high"}
        return [
            ScorecardRow(model=self.model, starter=self.starter, **line.model_dump(include=shown))
            for line in self.lines
            if line.level != "benchmark"
        ]


class Place(Record):
    model: str
    position: int
    value: float
    low: float
    high: float
    tied_with: list[str]


class Ranking(Record):
    places: list[Place] = []
    # What every ranked model has; the places are on these alone.
    benchmarks: list[str] = []


def counted(entries: Sequence[Entry]) -> list[Entry]:
    """Starter scores never mix with real ones: they count only where there is nothing else."""
    return [entry for entry in entries if not entry.starter] or list(entries)


def scorecard(archive: Archive, entries: Sequence[ScoredEntry], policy: Policy) -> Scorecard:
    members = counted(entries)
    samples = [_sample(entry, load_outcomes(archive, entry), policy) for entry in members]
    combined = combine(samples, policy.settings.axes)
    benchmarks = [_benchmark_line(entry, policy, entry in members) for entry in entries]
    weight_of = policy.settings.axes.get
    axes = [
        _summary_line(
            "axis", axis, value, weight_of(axis, 1), [b for b in benchmarks if b.axis == axis]
        )
        for axis, value in combined.axes.items()
    ]
    wanted = {b.axis: None for b in policy.benchmarks.values() if b.weight and weight_of(b.axis, 1)}
    return Scorecard(
        model=entries[0].model,
        benchmarks=benchmarks,
        axes=axes,
        composite=combined.composite
        and _summary_line("composite", "composite", combined.composite, 1, axes),
        missing_axes=[axis for axis in wanted if axis not in combined.axes],
        starter=members[0].starter,
    )


def ranking(archive: Archive, cards: Sequence[Sequence[Entry]], policy: Policy) -> Ranking:
    """Ranks on the benchmarks, protocols and items that all the models have."""
    tables = [{(e.benchmark, e.protocol): e for e in counted(entries)} for entries in cards]
    if len(tables) < 2:
        return Ranking()
    samples: dict[str, list[Sample]] = {entries[0].model: [] for entries in cards}
    for key, first in tables[0].items():
        rule = policy.rule(first)
        weighs = rule.weight and policy.settings.axes.get(rule.axis, 1)
        if not weighs or not all(key in table for table in tables):
            continue
        sides = [load_outcomes(archive, table[key]) for table in tables]
        for table, side in zip(tables, line_up(archive, sides, sides[0]), strict=True):
            if len(side):
                samples[table[key].model].append(_sample(table[key], side, policy))
    shared = [sample.name for sample in next(iter(samples.values()))]
    if not shared:
        return Ranking()
    places = [
        Place(model=r.name, position=r.position, tied_with=list(r.tied_with), **asdict(r.composite))
        for r in rank(samples, policy.settings.axes, policy.settings.gate.alpha)
    ]
    return Ranking(places=places, benchmarks=shared)


def _sample(entry: Entry, outcomes: Outcomes, policy: Policy) -> Sample:
    rule, chance = policy.rule(entry), float(outcomes.chance.mean())
    return Sample(entry.benchmark, outcomes.score, outcomes.cluster, chance, rule.axis, rule.weight)


def _benchmark_line(entry: ScoredEntry, policy: Policy, counts: bool) -> Line:
    score, rule = entry.scores[0], policy.rule(entry)
    return Line(
        level="benchmark",
        name=entry.benchmark,
        value=score.value,
        low=score.low,
        high=score.high,
        chance=entry.chance,
        at_chance=score.low <= entry.chance <= score.high,
        n=score.n,
        weight=rule.weight if counts else 0,
        edition=entry.edition,
        protocol=entry.protocol,
        axis=rule.axis,
        truncated_items=entry.truncated_items,
        reused=entry.reused,
    )


def _summary_line(
    level: Level, name: str, estimate: Estimate, weight: float, parts: Sequence[Line]
) -> Line:
    parts = [part for part in parts if part.weight]
    editions = {edition for part in parts for edition in part.edition.split(", ")}
    return Line(
        level=level,
        name=name,
        **asdict(estimate),
        chance=0,
        at_chance=estimate.low <= 0 <= estimate.high,
        n=sum(part.n for part in parts),
        weight=weight,
        edition=", ".join(sorted(editions)),
        protocol="above chance",
    )
