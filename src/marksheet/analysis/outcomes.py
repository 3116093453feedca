"""A result's per-item scores as arrays, and several results lined up on the items they share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marksheet.store.archive import Archive
from marksheet.store.results import ResultInfo
from marksheet.store.runs import Entry
from marksheet.tasks.metrics import grade

_SHEET_COLUMNS = ("item_id", "item_hash", "question_hash", "prompt_hash", "cluster", "chance")
_ANSWER_COLUMNS = ("score", "gold_probability")


@dataclass(frozen=True, eq=False)
class Outcomes:
    info: ResultInfo
    # Each item's row in the stored result.
    row: NDArray[Any]
    item_id: NDArray[Any]
    item_hash: NDArray[Any]
    question_hash: NDArray[Any]
    prompt_hash: NDArray[Any]
    # Labelled with the dataset, so that a label means the same in every benchmark.
    cluster: NDArray[Any]
    chance: NDArray[Any]
    score: NDArray[Any]
    gold_probability: NDArray[Any]

    def __len__(self) -> int:
        return len(self.row)

    def take(self, places: Sequence[int]) -> "Outcomes":
        chosen = np.asarray(places, dtype=np.intp)
        arrays = {f.name: getattr(self, f.name)[chosen] for f in fields(self) if f.name != "info"}
        return Outcomes(self.info, **arrays)


def load_outcomes(archive: Archive, entry: Entry) -> Outcomes:
    info = archive.result(entry.result_id)
    sheet = archive.sheet_table(info.sheet, _SHEET_COLUMNS)
    answers = archive.answers_table(entry.result_id, _ANSWER_COLUMNS)
    arrays = {name: sheet[name].to_numpy() for name in _SHEET_COLUMNS}
    arrays |= {name: answers[name].to_numpy() for name in _ANSWER_COLUMNS}
    arrays["cluster"] = f"{entry.dataset}/" + arrays["cluster"]
    return Outcomes(info, np.arange(info.n), **arrays)


def line_up(archive: Archive, sides: Sequence[Outcomes], judge: Outcomes) -> list[Outcomes]:
    """Each side on the items that all were asked alike, graded by the labels that `judge` has."""
    places = [
        {key: place for place, key in enumerate(zip(side.item_id, side.question_hash, strict=True))}
        for side in (judge, *sides)
    ]
    shared = [key for key in places[0] if all(key in other for other in places[1:])]
    judge, *sides = (
        side.take([own[key] for key in shared])
        for side, own in zip((judge, *sides), places, strict=True)
    )
    return [_graded_by(archive, side, judge) for side in sides]


def _graded_by(archive: Archive, side: Outcomes, judge: Outcomes) -> Outcomes:
    """A corrected label must not look like a change in the model."""
    corrected = np.flatnonzero(side.item_hash != judge.item_hash)
    if not corrected.size:
        return side
    questions = archive.questions(judge.info.sheet, judge.row[corrected].tolist())
    answers = archive.answers(side.info.result_id, side.row[corrected].tolist())
    score, probability = side.score.copy(), side.gold_probability.copy()
    for place, question, answer in zip(corrected, questions, answers, strict=True):
        new = grade(question.item, question.choices, answer.loglikelihoods, side.info.metrics)
        score[place], probability[place] = new.scores[side.info.metrics[0]], new.gold_probability
    return replace(side, score=score, gold_probability=probability, chance=judge.chance)
