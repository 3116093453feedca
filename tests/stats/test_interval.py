import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from marksheet.stats import score_interval


def ends(estimate):
    return estimate.low, estimate.high


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize(("right", "n"), [(0, 1), (0, 24), (7, 24), (24, 24), (612, 1436)])
def test_independent_items_get_wilsons_interval(right, n):
    estimate = score_interval([1] * right + [0] * (n - right))
    assert ends(estimate) == pytest.approx(proportion_confint(right, n, method="wilson"), abs=1e-12)
    assert estimate.low <= estimate.value == right / n <= estimate.high


def test_copies_of_an_item_add_nothing():
    scores = np.arange(50) % 3 == 0
    copied = score_interval(np.repeat(scores, 4), np.repeat(np.arange(50), 4))
    assert ends(copied) == pytest.approx(ends(score_interval(scores)))


def test_clusters_never_narrow_the_interval():
    scores = [0, 1] * 20
    assert width(score_interval(scores, np.arange(40) // 2)) >= width(score_interval(scores))


def test_one_cluster_is_worth_one_item():
    assert ends(score_interval([1] * 9, ["a"] * 9)) == pytest.approx(ends(score_interval([1])))


@pytest.mark.parametrize("score", [0.0, 0.4, 1.0, 7.0, -2.0])
def test_constant_scores_still_have_width(score):
    assert width(score_interval([score] * 12)) > 0.05


def test_partial_credit_is_about_as_wide_as_students_interval():
    scores = np.random.default_rng(0).beta(4, 4, 2000)
    student = stats.ttest_1samp(scores, 0).confidence_interval()
    assert width(score_interval(scores)) == pytest.approx(student.high - student.low, rel=0.02)


def test_scores_beyond_0_and_1_get_students_interval():
    scores = np.random.default_rng(0).normal(30, 5, 40)
    student = stats.ttest_1samp(scores, 0).confidence_interval()
    assert ends(score_interval(scores)) == pytest.approx(tuple(student))


@pytest.mark.parametrize("passages", [3, 6, 100])
def test_covers_when_passages_differ_in_difficulty(passages):
    rng = np.random.default_rng(passages)
    clusters = np.repeat(np.arange(passages), 4)
    covered = []
    for _ in range(1000):
        scores = rng.random(clusters.size) < rng.beta(1, 1.5, passages)[clusters]
        low, high = ends(score_interval(scores, clusters))
        covered.append(low <= 0.4 <= high)
    assert np.mean(covered) >= 0.93
