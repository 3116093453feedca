from dataclasses import astuple, replace

import numpy as np
import pytest

from marksheet.stats import Sample, combine, score_interval


def sample(name, right, axis, chance=0.25, weight=1.0, n=200):
    clusters = [f"{name}/{item // 4}" for item in range(n)]
    return Sample(name, np.arange(n) < right * n, clusters, chance, axis, weight)


def width(estimate):
    return estimate.high - estimate.low


def test_axes_and_the_composite_are_weighted_means_above_chance():
    samples = [
        sample("a", 0.625, "reading", weight=3),
        sample("b", 0.1, "reading"),
        sample("c", 0.8, "facts", chance=0),
    ]
    combined = combine(samples, {"reading": 2, "absent": 5})
    reading = (3 * 0.5 - 0.2) / 4
    assert combined.axes["reading"].value == pytest.approx(reading)
    assert combined.composite.value == pytest.approx((2 * reading + 0.8) / 3)


def test_an_axis_with_one_benchmark_has_that_benchmarks_interval():
    only = sample("a", 0.1, "reading")
    raw = np.array(astuple(score_interval(only.scores, only.clusters)))
    assert astuple(combine([only], {}).axes["reading"]) == pytest.approx((raw - 0.25) / 0.75)


def test_benchmarks_that_share_passages_are_not_independent_evidence():
    cloze = sample("cloze", 0.5, "reading")
    alone = width(combine([cloze], {}).composite)
    shared = combine([cloze, replace(cloze, name="letter", axis="other")], {})
    unrelated = combine([cloze, sample("unrelated", 0.5, "other")], {})
    assert width(shared.composite) == pytest.approx(alone)
    assert width(unrelated.composite) == pytest.approx(alone / np.sqrt(2))


def test_opposite_results_on_shared_passages_do_not_cancel_the_width():
    cloze = sample("cloze", 0.5, "reading")
    opposite = replace(cloze, name="letter", scores=~cloze.scores)
    assert width(combine([cloze, opposite], {}).composite) > 0.1


def test_weight_0_counts_for_nothing():
    counted = sample("a", 0.5, "reading")
    others = [sample("b", 1, "reading", weight=0), sample("c", 1, "facts")]
    combined = combine([counted, *others], {"facts": 0})
    assert combined.composite == combine([counted], {}).composite
    assert list(combined.axes) == ["reading", "facts"]


def test_without_any_weight_there_is_no_composite():
    assert combine([], {}).composite is None
    assert combine([sample("a", 0.5, "reading", weight=0)], {}).axes == {}
    assert combine([sample("a", 0.5, "reading")], {"reading": 0}).composite is None


@pytest.mark.parametrize(
    ("samples", "axis_weights", "message"),
    [
        ([sample("a", 1, "x", chance=1)], {}, "a: chance"),
        ([sample("a", 1, "x", weight=-1)], {}, "a: weight"),
        ([sample("a", 1, "x")], {"x": float("nan")}, "weight of axis x"),
        ([sample("a", 1, "x")] * 2, {}, "more than once"),
        ([sample("a", 1, "x", n=0)], {}, "a: scores has no items"),
        ([replace(sample("a", 1, "x"), clusters=["p"])], {}, "a: clusters has 1 labels"),
    ],
)
def test_bad_input_is_refused(samples, axis_weights, message):
    with pytest.raises(ValueError, match=message):
        combine(samples, axis_weights)
