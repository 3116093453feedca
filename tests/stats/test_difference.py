import dataclasses
import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from marksheet.stats import paired_difference

RNG = np.random.default_rng(0)
RIGHT_OR_WRONG = RNG.random((2, 120)) < [[0.7], [0.55]]
PARTIAL_CREDIT = RNG.random((2, 120))
PASSAGES = RNG.integers(30, size=120)


def test_the_interval_is_the_clustered_one_plus_two_flips():
    baseline, candidate = RIGHT_OR_WRONG.astype(float)
    fit = sm.OLS(candidate - baseline, np.ones(120)).fit(
        cov_type="cluster", cov_kwds={"groups": PASSAGES}
    )
    reach = stats.t.ppf(0.975, len(set(PASSAGES)) - 1) * np.sqrt(fit.bse[0] ** 2 + 2 / 120**2)
    result = paired_difference(baseline, candidate, PASSAGES)
    assert (result.low, result.delta, result.high) == pytest.approx(
        fit.params[0] + np.array([-reach, 0, reach])
    )


def test_continuous_scores_agree_with_the_paired_t_test():
    rng = np.random.default_rng(1)
    baseline = rng.normal(1000, 50, 2000)
    candidate = baseline + rng.normal(-0.03, 1, 2000)
    result = paired_difference(baseline, candidate)
    student = stats.ttest_rel(candidate, baseline)
    assert (result.low, result.high) == pytest.approx(student.confidence_interval(), abs=1e-3)
    one_sided = stats.ttest_rel(candidate, baseline, alternative="less").pvalue
    assert result.p_worse == pytest.approx(one_sided, abs=0.01)


@pytest.mark.parametrize("scale", [100, 0.01, 7.3])
@pytest.mark.parametrize("clusters", [None, PASSAGES, ["one"] * 120])
@pytest.mark.parametrize(
    "scores", [RIGHT_OR_WRONG, PARTIAL_CREDIT, RIGHT_OR_WRONG[[0, 0]], np.ones((2, 120))]
)
def test_results_are_in_the_scores_own_units(scores, clusters, scale):
    plain = paired_difference(*scores, clusters)
    scaled = paired_difference(*(scores * scale), clusters)
    expected = np.array([plain.delta, plain.low, plain.high]) * scale
    assert (scaled.delta, scaled.low, scaled.high) == pytest.approx(expected)
    assert scaled.p_worse == pytest.approx(plain.p_worse)


@pytest.mark.parametrize("scores", [RIGHT_OR_WRONG, PARTIAL_CREDIT])
def test_swapping_the_sides_mirrors_the_result(scores):
    one, other = paired_difference(*scores, PASSAGES), paired_difference(*scores[::-1], PASSAGES)
    assert (one.delta, one.low) == pytest.approx((-other.delta, -other.high))
    assert one.p_worse == pytest.approx(other.p_better, abs=0.015)


@pytest.mark.parametrize(
    "relabel",
    [
        str,
        float,
        lambda p: (p, "x"),
        lambda p: -p,
        lambda p: p or None,
        lambda p: [p, f"{p}"][p % 2],
    ],
)
def test_any_hashable_labels_and_any_order_give_the_same_result(relabel):
    order = np.random.default_rng(2).permutation(120)
    labels = [relabel(passage) for passage in PASSAGES[order].tolist()]
    result = paired_difference(*PARTIAL_CREDIT[:, order].tolist(), labels)
    expected = paired_difference(*PARTIAL_CREDIT, PASSAGES)
    assert dataclasses.asdict(result) == pytest.approx(dataclasses.asdict(expected))


@pytest.mark.parametrize("labels", [[-5, -5, 3], [10**15, 10**15, 0], [200, 200, 7]])
def test_integer_labels_need_not_be_small(labels):
    assert paired_difference([1, 1, 0], [0, 1, 1], np.array(labels)).n_clusters == 2


def test_a_passage_that_fails_is_one_piece_of_evidence():
    baseline, candidate = [True] * 40, [False] * 10 + [True] * 30
    assert paired_difference(baseline, candidate).p_worse == pytest.approx(0.5**10)
    assert paired_difference(baseline, candidate, np.arange(40) // 10).p_worse == pytest.approx(0.5)


@pytest.mark.parametrize("scores", [[0] * 24, [1] * 24, [0, 1] * 12, [3.5, -2.0] * 12])
def test_identical_scores_show_no_evidence_and_still_have_width(scores):
    result = paired_difference(scores, scores)
    assert result.low < result.delta == 0 < result.high
    assert result.p_worse == result.p_better == 1


def test_one_cluster_rules_nothing_out_and_is_valid_json():
    result = paired_difference([1] * 50, [0] * 25 + [1] * 25, ["passage"] * 50)
    fields = json.loads(json.dumps(dataclasses.asdict(result), allow_nan=False))
    assert (fields["low"], fields["high"], fields["p_worse"]) == (-1, 1, 0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "baseline has no items"),
        (([1, 0], [1]), "baseline has 2 items and candidate has 1"),
        (([1, 0], [1, float("nan")]), "candidate must be finite numbers, but item 1 is nan"),
        (([1, None], [1, 0]), "item 1 is nan"),
        (([float("inf")], [1]), "item 0 is inf"),
        (([[1, 0]], [[1, 0]]), "flat list"),
        ((["right"], [1]), "list of numbers"),
        (([1, 0], [1, 0], ["a"]), "1 labels for 2 items"),
        (([1, 0], [1, 0], np.arange(3)), "3 labels for 2 items"),
        (([1, 0], [1, 0], [["a"], ["b"]]), "hashable"),
        (([1, 0], [1, 0], np.array([1, np.nan])), "label that is NaN"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        paired_difference(*arguments)
