import numpy as np
import pytest
from scipy import special

from marksheet.stats import brier_skill, calibration


def answers(n, temperature=1.0, seed=0):
    """A model whose probabilities are right once its scores are divided by `temperature`."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 1.5, (n, 4))
    truth = (logits + generator.gumbel(size=(n, 4))).argmax(axis=1)
    return logits * temperature, np.eye(4, dtype=bool)[truth]


def plain_brier(ranking, gold, temperature):
    total = 0.0
    for scores, right in zip(ranking, gold, strict=True):
        real = np.isfinite(scores)
        p = special.softmax(scores[real] / temperature)
        total += (p[right[real]].sum() - 1) ** 2 + (p[~right[real]] ** 2).sum()
    return total / len(ranking)


def test_scores_give_brier_skill_with_padding_and_pooled_gold():
    ranking, gold = answers(60, temperature=3)
    ranking[::3][~gold[::3] & (np.arange(4) == 3)] = -np.inf
    gold[1::3, 0] = True
    fitted = brier_skill(ranking, gold)
    brier = plain_brier(ranking, gold, fitted.temperature)
    skill = 1 - brier / plain_brier(ranking, gold, np.inf)
    assert (fitted.scores.mean() - fitted.chance) / (1 - fitted.chance) == pytest.approx(skill)
    assert calibration(ranking, gold).skill.value == pytest.approx(skill)
    assert 0 <= fitted.scores.min() < fitted.scores.max() <= 1
    assert all(brier <= plain_brier(ranking, gold, t) for t in np.geomspace(0.01, 1e4, 15))


@pytest.mark.parametrize("temperature", [0.1, 1, 30])
def test_the_temperature_is_recovered_and_ece_is_before_scaling(temperature):
    seen = calibration(*answers(14_000, temperature))
    assert seen.temperature == pytest.approx(temperature, rel=0.06)
    assert seen.skill.value == pytest.approx(calibration(*answers(14_000)).skill.value)
    assert (seen.ece < 0.02) == (temperature == 1)
    assert [b.n for b in seen.reliability] == [1400] * 10


def test_a_model_that_is_always_wrong_scores_chance_at_the_hottest():
    ranking, _ = answers(100)
    seen = calibration(ranking, ranking == ranking.min(axis=1, keepdims=True))
    assert seen.temperature == 10_000
    assert seen.skill.value == pytest.approx(0, abs=0.001)


def test_ties_do_not_favour_a_gold_option_that_comes_first():
    seen = calibration(np.zeros((40, 4)), np.eye(4, dtype=bool)[[0] * 40])
    assert (seen.temperature, seen.skill.value, seen.ece) == (1, 0, 0)
    assert {point.accuracy for point in seen.coverage} == {0.25}


def test_bins_and_coverage_by_hand():
    ranking = np.log([[0.9, 0.1]] * 10 + [[0.6, 0.4]] * 10)
    gold = np.eye(2, dtype=bool)[[0] * 8 + [1] * 2 + [0] * 3 + [1] * 7]
    seen = calibration(ranking, gold)
    assert np.allclose(seen.reliability, [(0.6, 0.3, 10), (0.9, 0.8, 10)])
    assert seen.ece == pytest.approx(0.2)
    accuracy = dict(seen.coverage)
    assert [accuracy[share] for share in (0.05, 0.5, 1)] == pytest.approx([0.8, 0.8, 0.55])


def test_repeated_items_in_clusters_widen_the_interval():
    ranking, gold = (np.repeat(side, 5, axis=0) for side in answers(100))
    alone = calibration(ranking, gold).skill
    clustered = calibration(ranking, gold, np.arange(500) // 5).skill
    assert clustered.high - clustered.low > 2 * (alone.high - alone.low)


@pytest.mark.parametrize(
    ("ranking", "gold", "message"),
    [
        ([0, 1], [True, False], "a row for each item"),
        ([[0, np.nan]], [[True, False]], "item 0 has a score that is NaN"),
        ([[0, 1], [0, 1]], [[True, False], [False, False]], "item 1 has no gold"),
        ([[0, -np.inf]], [[False, True]], "gold option with no score"),
        ([[0, 1]], [[True, True]], "every option is gold"),
    ],
)
def test_bad_input_is_refused(ranking, gold, message):
    with pytest.raises(ValueError, match=message):
        brier_skill(ranking, gold)
