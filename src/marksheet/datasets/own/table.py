"""The one shape that every format is read into, and how a grid of cells gets that shape."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from marksheet.datasets.own.cells import CellError, as_text, is_blank, key_of
from marksheet.datasets.own.limits import MOST_ROWS, check_size
from marksheet.errors import DataError

ROWS_SEARCHED_FOR_HEADER = 50

Wanted: TypeAlias = Sequence[Collection[str]]
"""For each column that a file must have, the keys that its header may have."""
Line: TypeAlias = tuple[str, Sequence[object]]
"""A row of a grid: where it is, and its cells."""
Read = TypeVar("Read")


@dataclass(frozen=True)
class Row:
    where: str
    # By the key of their header.
    cells: Mapping[str, object]

    def read(self, key: str, convert: Callable[[object], Read]) -> Read:
        try:
            return convert(self.cells.get(key))
        except CellError as error:
            raise DataError(f'{self.where}: column "{key}" {error}') from None

    def text(self, key: str | None) -> str:
        return "" if key is None else self.read(key, as_text)


@dataclass(frozen=True)
class Table:
    shown_as: str
    # Each header as the file spells it, by its key, in the file's order.
    headers: Mapping[str, str]
    rows: Sequence[Row]


def header_fit(line: Line, wanted: Wanted) -> tuple[int, int]:
    """How many wanted columns a row names; where none, its width, for the error message's sake."""
    keys = {key_of(cell) for cell in line[1] if isinstance(cell, str)} - {""}
    found = sum(not keys.isdisjoint(names) for names in wanted)
    return (found, 0) if found and len(keys) > 1 else (0, len(keys))


def best_fit(lines: Sequence[Line], wanted: Wanted) -> tuple[int, int]:
    fits = (header_fit(line, wanted) for line in lines[:ROWS_SEARCHED_FOR_HEADER])
    return max(fits, default=(0, 0))


def filled_lines(lines: Iterable[Line], shown_as: str) -> list[Line]:
    filled = []
    for line in lines:
        if not all(map(is_blank, line[1])):
            filled.append(line)
            check_size(len(filled) - ROWS_SEARCHED_FOR_HEADER, MOST_ROWS, "rows", shown_as)
    return filled


def from_grid(lines: Sequence[Line], shown_as: str, wanted: Wanted) -> Table:
    """The header is the first row that fits best; what stands above it is a title."""
    if not lines:
        return Table(shown_as, {}, [])
    fit = best_fit(lines, wanted)
    start = next(n for n, line in enumerate(lines) if header_fit(line, wanted) == fit)
    names = _names(lines[start][1])
    headers = keyed_headers(names, lines[start][0]) if fit[0] else {key_of(n): n for n in names}
    if not fit[0]:
        return Table(shown_as, headers, [])
    keys = [key_of(name) for name in names]
    rows = []
    for where, cells in lines[start + 1 :]:
        if _names(cells) == names:
            continue  # files joined end to end repeat their header
        # Columns before the first header, such as an exported index, and ones headed "#" are idle.
        first = next(place for place, name in enumerate(names) if name)
        for place, cell in enumerate(cells[first:], first):
            if (place >= len(names) or not names[place]) and not is_blank(cell):
                raise DataError(
                    f"{where}: cell {place + 1} has no header above it. Give its column one; "
                    "or, if a text holds the separator, put that text in double quotes."
                )
        rows.append(Row(where, dict(zip(keys, cells, strict=False))))
    return Table(shown_as, headers, rows)


def keyed_headers(names: Iterable[str], where: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name in names:
        if (key := key_of(name)) in headers:
            raise DataError(
                f'{where}: "{headers[key]}" and "{name}" name the same column. Rename one.'
            )
        if key:
            headers[key] = name
    return headers


def _names(cells: Sequence[object]) -> list[str]:
    return ["" if is_blank(cell) else str(cell).strip() for cell in cells]
