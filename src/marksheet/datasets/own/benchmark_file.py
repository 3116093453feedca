"""A file of the user's questions, as a release."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import ascii_uppercase

from marksheet.datasets.items import Item
from marksheet.datasets.own.answer_keys import Key, gold_places
from marksheet.datasets.own.cells import CellError, as_label, as_list, as_text
from marksheet.datasets.own.columns import Choices, Layout, check_columns, find_layout
from marksheet.datasets.own.opening import read_table
from marksheet.datasets.own.table import Row
from marksheet.datasets.release import Release
from marksheet.errors import DataError
from marksheet.hashing import digest

_WORDS_IN_ID = 5


def read_own_file(
    path: Path, shown_as: str, dataset: str, columns: Mapping[str, str | list[str]]
) -> Release:
    """Either every item has options or none has. Faults that checks/own.yaml names are left in."""
    choices = check_columns(columns, shown_as)
    table = read_table(path, shown_as, choices.wanted, choices.sheet)
    layout = find_layout(table, choices)
    if not table.rows:
        raise DataError(f"{shown_as} has a header but no questions. Add a row for each.")
    items = [_item(row, layout, choices) for row in table.rows]
    if layout.options:
        items = _with_gold_places(items, table.rows, choices.answer_is)
    elif "options" not in choices.mapped:
        _check_short_answers(items, shown_as, choices)
    items.sort(key=lambda item: (item.cluster, item.id, item.content_hash))
    return Release(dataset, tuple(items), {"": "custom"}, f"file: {path.name}")


def _item(row: Row, layout: Layout, choices: Choices) -> Item:
    passage, question = row.text(layout.passage), row.text(layout.question)
    # The suite names an item by its id, which these two faults would leave it without.
    if not question:
        raise DataError(f"{row.where}: the question is empty. Write it, or delete the row.")
    options = _options(row, layout.options, choices.separator)
    item_id = row.text(layout.id) if layout.id else _content_id(passage, question, options)
    if not item_id:
        raise DataError(
            f"{row.where}: the id is empty. Fill it in, or have ids made from the questions "
            "with `columns: {id: []}`."
        )
    answers = [
        answer
        for key in layout.answers
        for answer in row.read(key, partial(_answers, key, options, choices.separator))
    ]
    labels = {name: row.read(key, as_label) for key, name in sorted(layout.slices.items())}
    return Item(
        id=item_id,
        split="test",
        subset="",
        cluster=f"passage-{digest(passage.split())[:16]}" if passage else item_id,
        context=passage,
        question=question,
        options=options,
        gold=tuple(dict.fromkeys(filter(None, answers))),
        gold_index=(),
        slices={name: label for name, label in labels.items() if label},
    )


def _content_id(passage: str, question: str, options: Sequence[str]) -> str:
    """Starts with the question's first words, so that a person can find the row."""
    words = "-".join(re.findall(r"\w+", question.casefold())[:_WORDS_IN_ID])[:40]
    return f"{words or 'item'}-{digest([passage, question, options])[:10]}"


def _options(row: Row, keys: Sequence[str], separator: str | None) -> tuple[str, ...]:
    if len(keys) == 1:
        options = row.read(keys[0], partial(_listed_options, separator))
    else:
        options = [row.text(key) for key in keys]
    # A gap before the last option stays, since closing it would change what the letters mean.
    while options and not options[-1]:
        options.pop()
    if keys and not 2 <= len(options) <= len(ascii_uppercase):
        raise DataError(
            f"{row.where}: a question needs 2 to {len(ascii_uppercase)} options, and this has "
            f"{len(options)}. Mend the row, or put short answers in a file of their own."
        )
    return tuple(options)


def _listed_options(separator: str | None, value: object) -> list[str]:
    if (listed := as_list(value, numbers=True)) is not None:
        return listed
    if (text := as_text(value)) and not separator:
        raise CellError(
            'is not a list such as ["yes", "no"]. Make it one, or say what parts the options, '
            'as in `columns: {separator: "|"}`.'
        )
    return [part.strip() for part in text.split(separator)]


def _answers(key: str, options: Sequence[str], separator: str | None, value: object) -> list[str]:
    if isinstance(value, str) and as_text(value) in options:
        return [as_text(value)]
    if (listed := as_list(value, numbers=False)) is not None:
        return listed
    text = as_text(value)
    if separator is None and not options:
        for mark in "|;" if key.endswith("s") else "|":
            if mark in text:
                raise CellError(
                    f'has a "{mark}", which may part several answers. If it does, set '
                    f'`columns: {{separator: "{mark}"}}`; if not, `separator: ""`.'
                )
    return [part.strip() for part in text.split(separator)] if separator else [text]


def _with_gold_places(items: list[Item], rows: Sequence[Row], answer_is: str | None) -> list[Item]:
    keys = [
        Key(row.where, answer, item.options)
        for item, row in zip(items, rows, strict=True)
        for answer in item.gold
    ]
    found = iter(gold_places(keys, answer_is) if keys else ())
    return [_placed(item, [next(found) for _ in item.gold]) for item in items]


def _placed(item: Item, places: Sequence[tuple[int, ...]]) -> Item:
    if not all(places):
        return replace(item, gold_index=())  # the suite reports it, and a correction can mend it
    gold_index = tuple(sorted({place for group in places for place in group}))
    return replace(item, gold=tuple(item.options[n] for n in gold_index), gold_index=gold_index)


def _check_short_answers(items: Sequence[Item], shown_as: str, choices: Choices) -> None:
    """With its options unrecognised, a multiple-choice file would quietly score near 0."""
    answers = [answer for item in items for answer in item.gold]
    marks = "[A-Ea-e0-4]" if max(len(item.slices) for item in items) > 1 else "[A-Ea-e]"
    if choices.answer_is or (answers and all(re.fullmatch(marks, answer) for answer in answers)):
        raise DataError(
            f"{shown_as}: the answers seem to point to options, but no column holds any. List "
            "their headers with `columns: {options: [...]}`; for short answers, use `options: []`."
        )
