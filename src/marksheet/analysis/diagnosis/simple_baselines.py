"""The model beside rules that choose an option without understanding."""

from string import ascii_uppercase

from marksheet.analysis.diagnosis.figures import Figure, Grouping
from marksheet.analysis.diagnosis.options import Options, largest
from marksheet.analysis.outcomes import Outcomes
from marksheet.records import Record


class SimpleBaseline(Record):
    name: str
    score: Figure
    # The model's score less the rule's, item by item.
    lead: Figure


def simple_baselines(
    options: Options, outcomes: Outcomes, grouping: Grouping
) -> list[SimpleBaseline]:
    """The best first. Where a rule ties, it earns what a guess among the tied options would."""
    scores = {}
    for name, cue in options.cues.items():
        picked = largest(cue, options.offered)
        scores[name] = (picked & options.right).sum(axis=1) / picked.sum(axis=1)
    if options.has_positions:
        place = int(options.right.sum(axis=0).argmax())
        scores[f"commonest label, {ascii_uppercase[place]}"] = options.right[:, place] * 1.0
    found = [
        SimpleBaseline(
            name=name,
            score=Figure.of(grouping.score(earned)),
            lead=grouping.change(earned, outcomes.score),
        )
        for name, earned in scores.items()
    ]
    return sorted(found, key=lambda baseline: -baseline.score.value)
