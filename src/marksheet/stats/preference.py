"""Whether wrong answers fall on one kind of option more often than blind choice would."""

from dataclasses import dataclass

import numpy as np

from marksheet.stats.inputs import Floats, Integers, sum_by
from marksheet.stats.interval import Estimate, score_interval
from marksheet.stats.slices import Mask, excess_of


@dataclass(frozen=True)
class Preference:
    share: Estimate
    expected: float
    p: float
    """Two-sided and uncorrected."""


def preference(chosen: Mask, expected: Floats, clusters: Integers) -> Preference:
    """`expected` is each item's chance that a blind choice is of that kind."""
    sums = sum_by(clusters, chosen - expected)
    # A few items can agree by luck, so they vary at least as independent blind choices do.
    variance = float(max(sums @ sums, expected @ (1 - expected)))
    count = int(np.count_nonzero(np.bincount(clusters)))
    found = excess_of(float(sums.sum()), variance, count, float(expected.mean()))
    return Preference(score_interval(chosen, clusters), found.expected, found.p_either)
