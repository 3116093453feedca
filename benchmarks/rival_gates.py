"""Three common ways to call a regression, for the gate's simulation to compare against.

Each looks at one benchmark's right-or-wrong scores, and says whether they got worse.
"""

import math

import numpy as np
from scipy import special

from benchmarks.simulated_nights import ALPHA, TOLERANCE


def fixed_threshold(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    return bool(baseline.mean() - candidate.mean() >= TOLERANCE)


def unpaired_z_test(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    before, after = baseline.mean(), candidate.mean()
    pooled = (before + after) / 2
    error = math.sqrt(2 * pooled * (1 - pooled) / baseline.size)
    return bool(before - after > -special.ndtri(ALPHA) * error)


def uncorrected_mcnemar(baseline: np.ndarray, candidate: np.ndarray) -> bool:
    gained = np.count_nonzero(candidate > baseline)
    lost = np.count_nonzero(candidate < baseline)
    return bool(lost > 0 and special.bdtr(gained, gained + lost, 0.5) <= ALPHA)


RIVALS = {
    "1-point threshold": fixed_threshold,
    "unpaired z-test": unpaired_z_test,
    "uncorrected McNemar": uncorrected_mcnemar,
}
