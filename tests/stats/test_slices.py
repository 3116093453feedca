import numpy as np
import pytest
from scipy import stats

from marksheet.stats import (
    Estimate,
    benjamini_hochberg,
    change_excess,
    gap,
    preference,
    score_excess,
)


def exam(generator, passages):
    """Slices of passages and of questions, which differ in accuracy and in chance."""
    clusters = np.repeat(np.arange(passages), 4)
    topic = generator.choice(6, passages, p=[0.04, 0.06, 0.1, 0.2, 0.3, 0.3])[clusters]
    kind = generator.choice(4, clusters.size, p=[0.05, 0.15, 0.3, 0.5])
    ease = 0.15 + 0.12 * (5 - topic) + 0.05 * kind + generator.normal(0, 0.1, passages)[clusters]
    before = (generator.random(clusters.size) < ease) * 1.0
    chance = np.where(kind == 3, 0.1, 0.5)
    slices = [topic == at for at in range(6)] + [kind == at for at in range(4)]
    return before, chance, slices, clusters


def guessed(generator, before, chance, replaced):
    return np.where(replaced, generator.random(before.size) < chance, before)


def found(tests, p=lambda test: test.p_lower):
    q_values = benjamini_hochberg([p(test) if test else 1.0 for test in tests])
    return [at for at, q in enumerate(q_values) if q <= 0.05]


@pytest.mark.parametrize("by_passage", [False, True])
@pytest.mark.parametrize(("passages", "rate"), [(25, 0.3), (360, 0.03), (360, 0.4)])
def test_even_guessing_is_located_in_at_most_5_percent_of_seeds(passages, rate, by_passage):
    alarms = 0
    for seed in range(400):
        generator = np.random.default_rng(seed)
        before, chance, slices, clusters = exam(generator, passages)
        draws = generator.random(before.size)
        after = guessed(
            generator, before, chance, (draws[clusters] if by_passage else draws) < rate
        )
        alarms += bool(found(change_excess(before, after, chance, slices, clusters)))
    assert alarms <= 0.05 * 400


def test_damage_in_one_slice_is_found_over_even_guessing():
    hits = 0
    for seed in range(50):
        generator = np.random.default_rng(seed)
        before, chance, slices, clusters = exam(generator, 360)
        replaced = generator.random(before.size) < np.where(slices[2], 0.8, 0.05)
        after = guessed(generator, before, chance, replaced)
        hits += 2 in found(change_excess(before, after, chance, slices, clusters))
    assert hits >= 45


def test_the_expected_change_is_that_of_the_rest_with_the_same_baseline_score():
    # The rest loses a quarter of what it had right, and the slice had half right.
    before = np.array([1] * 80 + [0] * 20 + [1] * 10 + [0] * 10, dtype=float)
    after, inside = before.copy(), np.arange(120) >= 100
    after[:20] = after[100:102] = 0
    after[102] = 0.5
    [test] = change_excess(before, after, np.full(120, 0.25), [inside], np.arange(120))
    assert test.expected == pytest.approx(-0.125)
    assert test.p_either == 1


def test_one_bad_passage_is_no_finding_however_long():
    clusters = np.repeat(np.arange(40), 50)
    scores, inside = (clusters != 0) * 1.0, clusters < 4
    clustered, alone = score_excess(scores, [inside, clusters == 0], clusters)
    assert clustered.p_lower > 0.1 and alone is None
    assert score_excess(scores, [inside], np.arange(2000))[0].p_lower < 1e-6


def test_q_values_are_scipys():
    p_values = [0.04, 0.001, 0.9, 0.03, 0.03, 0.2]
    assert benjamini_hochberg(p_values) == pytest.approx(stats.false_discovery_control(p_values))


def test_a_gap_adds_the_facing_sides_of_two_intervals():
    seen = gap(Estimate(0.5, 0.47, 0.55), Estimate(0.3, 0.18, 0.34))
    assert (seen.value, seen.low, seen.high) == pytest.approx((0.2, 0.15, 0.33))


def test_a_preference_counts_passages_and_not_their_questions():
    chosen, blind = np.arange(300) < 150, np.full(300, 1 / 3)
    assert preference(chosen, blind, np.arange(300)).p < 1e-6
    assert preference(chosen, blind, np.arange(300) // 50).p > 0.3
    # Eight wrong answers miss one position by luck 4% of the time.
    assert preference(np.zeros(8, dtype=bool), blind[:8], np.arange(8)).p > 0.078
