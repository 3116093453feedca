"""What a model picks when it is wrong: which position, and which kind of option."""

from string import ascii_uppercase
from typing import Literal

import numpy as np

from marksheet.analysis.diagnosis.figures import Figure, Grouping
from marksheet.analysis.diagnosis.options import Options, largest
from marksheet.records import Record
from marksheet.stats import holm, preference

Kind = Literal["position", "cue"]


class Lean(Record):
    """How many of the wrong answers went to one kind of option."""

    kind: Kind
    name: str
    n: int
    share: Figure
    # Had each wrong answer been drawn blindly from its item's wrong options.
    expected: float
    p_adjusted: float
    stands_out: bool


class Confusion(Record):
    """Over the items that have one right option, and an answer that names an option."""

    positions: list[str]
    # By the gold position, then by the chosen one.
    counts: list[list[int]]
    # If not, each option was scored alone, and the model cannot have seen its position.
    lettered: bool


def confusion_of(options: Options) -> Confusion | None:
    counted = (options.right.sum(axis=1) == 1) & (options.chosen >= 0)
    if not (positions := _positions(options)) or not counted.any():
        return None
    counts = np.zeros((len(positions), len(positions)), dtype=int)
    np.add.at(counts, (options.right.argmax(axis=1)[counted], options.chosen[counted]), 1)
    return Confusion(positions=positions, counts=counts.tolist(), lettered=options.lettered)


def leans_of(options: Options, grouping: Grouping, alpha: float) -> list[Lean]:
    """Right answers are left out, so that an uneven answer key is not taken for a bias."""
    wrong = options.offered & ~options.right
    rows = np.flatnonzero((options.chosen >= 0) & wrong[np.arange(len(wrong)), options.chosen])
    wrong, chosen, clusters = wrong[rows], options.chosen[rows], grouping.clusters[rows]
    if not (wrong.sum(axis=1) > 1).any():
        return []
    places = np.arange(wrong.shape[1])
    kinds: list[tuple[Kind, str, np.ndarray]] = [
        ("position", name, wrong & (places == at)) for at, name in enumerate(_positions(options))
    ]
    kinds += [("cue", name, largest(cue[rows], wrong)) for name, cue in options.cues.items()]
    kinds = [(kind, name, marked) for kind, name, marked in kinds if marked.any()]
    found = [
        preference(
            marked[np.arange(rows.size), chosen], marked.sum(axis=1) / wrong.sum(axis=1), clusters
        )
        for *_, marked in kinds
    ]
    return [
        Lean(
            kind=kind,
            name=name,
            n=rows.size,
            share=Figure.of(each.share),
            expected=each.expected,
            p_adjusted=p,
            stands_out=p <= alpha,
        )
        for (kind, name, _), each, p in zip(kinds, found, holm([f.p for f in found]), strict=True)
    ]


def _positions(options: Options) -> list[str]:
    count = options.offered.shape[1]
    return list(ascii_uppercase[:count]) if options.has_positions else []
