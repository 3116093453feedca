"""Checks what callers pass, and turns it into arrays."""

import math
from collections.abc import Hashable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Labels: TypeAlias = Iterable[Hashable] | None
"""One cluster label for each item, or None where every item stands alone."""


def as_numbers(values: ArrayLike, what: str) -> Floats:
    """A flat, non-empty array of floats."""
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be a flat list of numbers: {error}") from None
    if numbers.ndim != 1:
        raise ValueError(f"{what} must be a flat list of numbers, not of shape {numbers.shape}")
    if numbers.size == 0:
        raise ValueError(f"{what} has no items")
    return numbers


def as_scores(values: ArrayLike, what: str) -> Floats:
    """One finite score for each item."""
    scores = as_numbers(values, what)
    finite = np.isfinite(scores)
    if not finite.all():
        item = int(finite.argmin())
        raise ValueError(f"{what} must be finite numbers, but item {item} is {scores[item]}")
    return scores


def as_paired_scores(
    baseline: ArrayLike, candidate: ArrayLike, prefix: str = ""
) -> tuple[Floats, Floats]:
    """Both sides' scores on the same items."""
    before = as_scores(baseline, f"{prefix}baseline")
    after = as_scores(candidate, f"{prefix}candidate")
    if before.size != after.size:
        raise ValueError(
            f"{prefix}baseline has {before.size} items and candidate has {after.size}; "
            "both must score the same items, in the same order"
        )
    return before, after


def check_not_negative(value: float, what: str) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"{what} must be a finite number, 0 or more, not {value}")


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")


class ClusterNumbers:
    """Numbers clusters from 0, giving a label the same number in every benchmark."""

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._known)

    def of(self, labels: Labels, items: int, prefix: str = "") -> Integers:
        """The cluster number of each of `items` items."""
        if labels is None:
            labels = [object() for _ in range(items)]
        known = self._known
        try:
            listed = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
            numbers = [known.setdefault(label, len(known)) for label in listed]
        except TypeError as error:
            raise ValueError(
                f"{prefix}clusters must be a list of hashable labels: {error}"
            ) from None
        if len(numbers) != items:
            raise ValueError(f"{prefix}clusters has {len(numbers)} labels for {items} items")
        # NaN differs from itself, so missing labels would pass as independent items.
        has_floats = any(issubclass(kind, float | np.floating) for kind in set(map(type, listed)))
        if has_floats and any(label != label for label in listed):
            raise ValueError(f"{prefix}clusters has a label that is NaN")
        return np.array(numbers, dtype=np.intp)
