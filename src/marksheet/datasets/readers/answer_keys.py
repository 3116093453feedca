"""Turns a release's answer key into an item's gold answer."""

from collections.abc import Sequence


def resolve_key(
    key: str, labels: Sequence[str], options: Sequence[str]
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """`gold` and `gold_index`. A key that labels no option is kept as it is, without an index."""
    for index, (label, option) in enumerate(zip(labels, options, strict=False)):
        if label and label == key.strip():
            return (option,), (index,)
    return ((key,) if key else ()), ()
