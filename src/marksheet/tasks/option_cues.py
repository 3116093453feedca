"""Cues that point at an option with no understanding. Each is also a simple baseline."""

from collections.abc import Callable, Sequence

from marksheet.datasets.items import Item
from marksheet.tasks.text_features import mentions, overlap

# A number for each option; the cue points at the largest.
Cue = Callable[[Item], Sequence[float]]


def length(item: Item) -> list[float]:
    return [len(option) for option in item.options]


def passage_overlap(item: Item) -> list[float]:
    return [overlap(option, item.context) for option in item.options]


def mention_count(item: Item) -> list[float]:
    return [len(mentions(option, item.context)) for option in item.options]
