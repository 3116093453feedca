import numpy as np
import pytest

from marksheet.stats import Sample, combine, rank


def card(right, n=400, name="a", weight=1.0):
    return [Sample(name, np.arange(n) < right, None, 0.25, "axis", weight)]


def test_ties_are_paired_and_need_not_be_transitive():
    cards = {"low": card(200), "top": card(208), "middle": card(204), "last": card(100)}
    ranks = rank(cards, {}, 0.05)
    assert [(r.position, r.name, r.tied_with) for r in ranks] == [
        (1, "top", ("middle",)),
        (2, "middle", ("top", "low")),
        (3, "low", ("middle",)),
        (4, "last", ()),
    ]
    assert ranks[0].composite == combine(cards["top"], {}).composite
    assert ranks[0].composite.low < ranks[2].composite.value  # apart, though the intervals overlap


def test_more_models_need_more_evidence():
    pair = {"better": card(206), "worse": card(200)}
    assert rank(pair, {}, 0.05)[0].tied_with == ()
    assert "worse" in rank({**pair, "between": card(203)}, {}, 0.05)[0].tied_with


def test_equal_models_share_a_place():
    ranks = rank({"b": card(200), "a": card(200), "c": card(50)}, {}, 0.05)
    assert [(r.position, r.name) for r in ranks] == [(1, "a"), (1, "b"), (3, "c")]


def test_one_model_or_none():
    assert [(r.position, r.tied_with) for r in rank({"a": card(9)}, {}, 0.05)] == [(1, ())]
    assert rank({}, {}, 0.05) == []


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (card(9, n=50), "same items"),
        (card(9, name="b"), "same items"),
        (card(9, weight=0), "no composite"),
    ],
)
def test_bad_input_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        rank({"one": card(9), "other": other}, {}, 0.05)
