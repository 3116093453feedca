"""Grading: from each option's log-likelihood to scores, with no model at hand."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from marksheet.datasets.items import Item

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


@dataclass(frozen=True)
class Metric:
    # What choosing the option at this place earns.
    credit: Callable[[Item, int], float]
    # Whether options are ranked by log-likelihood per character, as lm-eval's acc_norm does.
    per_character: bool = False


@dataclass(frozen=True)
class Grade:
    """`choice` and `gold_probability` follow the headline metric."""

    scores: dict[str, float]
    choice: int
    gold_probability: float


def words(text: str) -> list[str]:
    """SQuAD's normalisation: no case, punctuation or articles."""
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _is_gold(item: Item, choice: int) -> float:
    return float(choice in item.gold_index)


def _exact_match(item: Item, choice: int) -> float:
    chosen = words(item.options[choice])
    return float(any(chosen == words(gold) for gold in item.gold))


def _best_f1(item: Item, choice: int) -> float:
    chosen = words(item.options[choice])
    return max(_f1(chosen, words(gold)) for gold in item.gold)


def _f1(chosen: list[str], gold: list[str]) -> float:
    if not chosen or not gold:
        return float(chosen == gold)
    shared = (Counter(chosen) & Counter(gold)).total()
    return 2 * shared / (len(chosen) + len(gold))


METRICS = {
    "acc": Metric(_is_gold),
    "acc_norm": Metric(_is_gold, per_character=True),
    "em": Metric(_exact_match),
    "f1": Metric(_best_f1),
}


def ranking_scores(
    metric: str, choices: Sequence[str], loglikelihoods: Sequence[float]
) -> list[float]:
    if not METRICS[metric].per_character:
        return list(loglikelihoods)
    return [value / len(choice) for value, choice in zip(loglikelihoods, choices, strict=True)]


def grade(
    item: Item, choices: Sequence[str], loglikelihoods: Sequence[float], metrics: Sequence[str]
) -> Grade:
    """The first of `metrics` is the headline. A tie goes to the earlier option, as in lm-eval."""
    rankings = {name: ranking_scores(name, choices, loglikelihoods) for name in metrics}
    picks = {name: ranking.index(max(ranking)) for name, ranking in rankings.items()}
    headline = metrics[0]
    top = max(rankings[headline])
    odds = [math.exp(value - top) for value in rankings[headline]]
    on_gold = sum(odd * METRICS[headline].credit(item, place) for place, odd in enumerate(odds))
    return Grade(
        scores={name: METRICS[name].credit(item, pick) for name, pick in picks.items()},
        choice=picks[headline],
        gold_probability=on_gold / sum(odds),
    )


def chance(item: Item, metric: str) -> float:
    """What a uniform guess earns on average."""
    places = range(len(item.options))
    return sum(METRICS[metric].credit(item, place) for place in places) / len(places)
