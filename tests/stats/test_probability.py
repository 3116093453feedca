import numpy as np
import pytest
from scipy import special, stats

from marksheet.stats import early_warning, option_probabilities


@pytest.mark.parametrize("scores", [[-1.5, -0.2, -7.0], [-9000.0, -9001.0], [0.0, -np.inf], [3.0]])
def test_option_probabilities_are_the_softmax(scores):
    assert option_probabilities(scores) == pytest.approx(special.softmax(scores))


@pytest.mark.parametrize("scores", [[], [0, np.nan], [-np.inf, -np.inf], [np.inf, 0]])
def test_unusable_option_scores_are_refused(scores):
    with pytest.raises(ValueError, match="ranking_scores"):
        option_probabilities(scores)


def test_the_warning_sees_a_drift_too_small_to_flip_an_answer():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(0.6, 0.9, 2000)
    candidate = baseline + rng.normal(-0.001, 0.005, 2000)
    warning = early_warning(baseline, candidate, None)
    assert warning.z == pytest.approx(stats.ttest_rel(candidate, baseline).statistic, rel=0.02)
    assert warning.low < warning.delta < warning.high < 0


def test_no_change_is_no_warning():
    assert early_warning([0.2, 0.7], [0.2, 0.7], ["a", "b"]).z == 0


def test_log_likelihoods_are_not_probabilities():
    with pytest.raises(ValueError, match="between 0 and 1"):
        early_warning([-3.2, -1.0], [-3.0, -1.1], None)
