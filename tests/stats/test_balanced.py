from dataclasses import replace

import numpy as np
import pytest

from marksheet.stats import Pairing, Sample, combine, judge, rank, score_interval

CLASSES = ["safe"] * 250 + ["unsafe"] * 200
REFUSES_ALL = np.array([0.0] * 250 + [1.0] * 200)


def rows(*pairings):
    return {row.name: row for row in judge(pairings, {}, 0.05, 0.01)}


def pairing(baseline, candidate, classes=CLASSES):
    return Pairing("x", baseline, candidate, None, 0.5, "safety", 1, 0.01, classes=classes)


def test_refusing_everything_scores_chance():
    score = score_interval(REFUSES_ALL, classes=CLASSES)
    assert 0.48 < score.low < score.value == 0.5 < score.high < 0.52
    axis = combine([Sample("x", REFUSES_ALL, None, 0.5, "safety", 1, CLASSES)], {}).composite
    assert (axis.value, axis.low) == (0, pytest.approx(2 * score.low - 1))


def test_one_class_changes_nothing():
    before, after = np.random.default_rng(0).random((2, 450)) < 0.6
    clusters = np.arange(450) // 4
    assert score_interval(before, clusters, [""] * 450) == score_interval(before, clusters)
    assert rows(pairing(before, after, [""] * 450)) == rows(pairing(before, after, None))


def test_the_difference_is_balanced_while_flips_and_overall_are_raw():
    judged = rows(pairing(1 - REFUSES_ALL, REFUSES_ALL))
    row, overall = judged["x"], judged["overall"]
    assert (row.baseline, row.candidate, row.delta, row.n) == (0.5, 0.5, 0, 450)
    assert row.p_adjusted > 0.4
    assert (row.right_to_wrong, row.wrong_to_right) == (250, 200)
    assert (overall.baseline, overall.candidate, overall.delta) == pytest.approx(
        (250 / 450, 200 / 450, -50 / 450)
    )


def test_ranks_and_their_ties_are_balanced():
    classes = ["common"] * 400 + ["rare"] * 50
    common = np.arange(450) < 400
    cards = {
        name: [Sample("x", scores, None, 0.5, "safety", 1, classes)]
        for name, scores in {"a": common, "b": ~common}.items()
    }
    assert [(r.position, r.tied_with) for r in rank(cards, {}, 0.05)] == [(1, ("b",)), (1, ("a",))]


def test_intervals_cover_and_the_smallest_drop_is_caught_with_a_rare_class():
    generator = np.random.default_rng(0)
    classes = np.arange(450) < 50
    rates = np.where(classes, 0.6, 0.9)
    scores = differences = caught = 0
    for _ in range(200):
        before, fresh = generator.random((2, 450)) < rates
        after = np.where(generator.random(450) < 0.1, fresh, before)
        score = score_interval(before, classes=classes)
        row = rows(pairing(before, after, classes))["x"]
        dropped = after & (generator.random(450) >= row.smallest_drop / rates)
        scores += score.low <= 0.75 <= score.high
        differences += row.low <= 0 <= row.high
        caught += rows(pairing(before, dropped, classes))["x"].verdict == "regressed"
    assert 182 <= scores <= 198
    assert differences >= 186
    assert caught >= 160


def test_classes_must_match_the_items():
    with pytest.raises(ValueError, match="x: classes has 2 labels for 450 items"):
        rows(pairing(REFUSES_ALL, REFUSES_ALL, ["a", "b"]))


def test_a_pairing_that_is_not_shown_counts_only_in_its_axis_and_the_composite():
    before = np.ones(450)
    after = np.arange(450) >= 10
    seen = pairing(before, after, None)
    hidden = replace(seen, name="hidden", axis="calibration", candidate=before * 0, shown=False)
    judged, alone = rows(seen, hidden), rows(seen)
    assert list(judged) == ["x", "safety", "calibration", "overall", "composite"]
    assert judged["calibration"].delta == -2
    assert judged["composite"].delta == pytest.approx((-2 + alone["composite"].delta) / 2)
    assert judged["composite"].right_to_wrong == 10
    assert (judged["overall"].n, judged["overall"].delta) == (450, alone["overall"].delta)
    # Holm's second step, after the composite: two tests are left, so `hidden` is none.
    assert judged["x"].p_adjusted == pytest.approx(2 * 0.5**10)
