import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from marksheet.stats import paired_difference
from marksheet.stats.significance import holm, sign_flip_test


def enumerated(sums, alternative):
    return stats.permutation_test(
        (sums,), np.sum, permutation_type="samples", alternative=alternative, n_resamples=np.inf
    ).pvalue


@pytest.mark.parametrize(("lost", "gained"), [(1, 0), (9, 2), (40, 40), (130, 171), (900, 500)])
def test_lone_right_or_wrong_items_get_exact_mcnemar(lost, gained):
    result = paired_difference([1] * lost + [0] * gained + [1], [0] * lost + [1] * gained + [1])
    for p, side in ((result.p_worse, "less"), (result.p_better, "greater")):
        expected = stats.binomtest(gained, lost + gained, alternative=side).pvalue
        assert p == pytest.approx(expected, rel=1e-9, abs=0)
    two_sided = min(2 * min(result.p_worse, result.p_better), 1)
    assert two_sided == pytest.approx(mcnemar([[1, lost], [gained, 0]], exact=True).pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_whole_number_sums_are_exact(seed):
    sums = np.random.default_rng(seed).integers(-5, 4, 11).astype(float)
    expected = enumerated(sums, "less"), enumerated(sums, "greater")
    assert sign_flip_test(sums, 1.0) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_other_sums_agree_with_enumeration(seed):
    sums = np.random.default_rng(seed).normal(-0.5, 1, 12)
    for p, side in zip(sign_flip_test(sums, 1.0), ("less", "greater"), strict=True):
        expected = enumerated(sums, side)
        assert p == pytest.approx(expected, abs=4 * np.sqrt(expected / 20_000))


def test_many_clusters_agree_with_flipping_every_one():
    rng = np.random.default_rng(0)
    sums = rng.standard_t(4, 600)
    sums += (-1.8 * np.linalg.norm(sums) - sums.sum()) / sums.size
    totals = (rng.integers(2, size=(20_000, 600), dtype=np.int8) * 2 - 1) @ sums
    assert sign_flip_test(sums, 1.0)[0] == pytest.approx(np.mean(totals <= sums.sum()), abs=0.007)


def test_a_clear_drop_is_not_limited_by_the_number_of_draws():
    sums = np.random.default_rng(0).normal(-1, 1, 300)
    worse, better = sign_flip_test(sums, 1.0)
    assert 0 < worse < 1e-20
    assert better == 1


@pytest.mark.parametrize("seed", range(5))
def test_holm_agrees_with_statsmodels(seed):
    p_values = np.round(np.random.default_rng(seed).random(20) ** 4, 3)
    assert holm(p_values.tolist()) == pytest.approx(multipletests(p_values, method="holm")[1])
