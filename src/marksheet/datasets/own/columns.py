"""Which column holds what: by the benchmark's `columns`, else by the usual names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from marksheet.datasets.own.cells import key_of, plain_name
from marksheet.datasets.own.table import Table, Wanted
from marksheet.errors import DataError, UsageError, suggest

# For each role, its usual names; then names that count only where the file has none of those.
_NAMES = {
    "question": ("question questions questiontext", "prompt query stem input q"),
    "answer": (
        "answer answers correctanswer correctanswers correct correctoption answerkey gold",
        "label target solution key expected answerindex answeridx answer1",
    ),
    "passage": ("passage context article", "story paragraph"),
    "id": ("id", "itemid questionid qid uid"),
    "options": ("options choices", ""),
}
_SETTINGS = ("answer_is", "separator", "sheet")
CONVENTIONS = ("letter", "text", "from_0", "from_1")


@dataclass(frozen=True)
class Choices:
    """The `columns` setting, checked. A role mapped to no header is switched off."""

    mapped: Mapping[str, Sequence[str]]
    answer_is: str | None
    separator: str | None
    sheet: str | None

    @property
    def wanted(self) -> Wanted:
        return [
            {*map(key_of, self.mapped.get(role, ())), *" ".join(_NAMES[role]).split()}
            for role in ("question", "answer")
        ]


@dataclass(frozen=True)
class Layout:
    """The keys of the columns in each role."""

    question: str
    answers: Sequence[str]
    options: Sequence[str]
    passage: str | None
    id: str | None
    # Each other column's key, with its name as a slice.
    slices: Mapping[str, str]


def check_columns(columns: Mapping[str, object], shown_as: str) -> Choices:
    mapped: dict[str, list[str]] = {}
    settings: dict[str, str] = {}
    for key, value in columns.items():
        where = f"`columns` of {shown_as}"
        if key not in _NAMES and key not in _SETTINGS:
            raise UsageError(f'{where}: unknown key "{key}". {suggest(key, [*_NAMES, *_SETTINGS])}')
        values = value if isinstance(value, list) else [value]
        several, optional = key in ("options", "answer"), key in ("options", "passage", "id")
        if (
            any(type(entry) not in (str, int) for entry in values)
            or (len(values) > 1 and not several)
            or not (values or optional)
        ):
            expected = "a header, or a list of headers" if several else "one value"
            raise UsageError(f'{where}: "{key}" takes {expected}, such as {key}: "...".')
        if key in _SETTINGS:
            settings[key] = str(values[0])
        else:
            mapped[key] = [str(entry) for entry in values]
    if (answer_is := settings.get("answer_is")) not in (None, *CONVENTIONS):
        raise UsageError(
            f'`columns` of {shown_as}: answer_is cannot be "{answer_is}". '
            f"Choose from: {', '.join(CONVENTIONS)}."
        )
    return Choices(mapped, answer_is, settings.get("separator"), settings.get("sheet"))


def find_layout(table: Table, choices: Choices) -> Layout:
    free = dict(table.headers)
    roles = {role: _take(table, free, role, names) for role, names in choices.mapped.items()}
    for role in _NAMES:
        if role not in roles:
            roles[role] = _recognise(table, free, role)
            free = {key: name for key, name in free.items() if key not in roles[role]}
    for role in ("question", "answer"):
        if not roles[role]:
            raise DataError(
                f"{table.shown_as} has no {role} column; its header seems to be: "
                f'{listed_headers(table)}. Head a column "{role}", or map one with '
                f"`columns: {{{role}: HEADER}}`."
            )
    if "answer" not in choices.mapped and not roles["options"]:
        roles["answer"] += [key for key in free if re.fullmatch(r"answer\d+|aliases", key)]
    return Layout(
        question=roles["question"][0],
        answers=roles["answer"],
        options=roles["options"],
        passage=next(iter(roles["passage"]), None),
        id=next(iter(roles["id"]), None),
        slices={key: plain_name(name) for key, name in free.items() if key not in roles["answer"]},
    )


def listed_headers(table: Table) -> str:
    return ", ".join(f'"{name[:30]}"' for name in list(table.headers.values())[:12])


def _take(table: Table, free: dict[str, str], role: str, names: Sequence[str]) -> list[str]:
    for name in names:
        where = f'`columns` of {table.shown_as}: {role} is "{name}"'
        if key_of(name) not in table.headers:
            cure = suggest(name, table.headers.values())
            raise UsageError(f"{where}, but the file has no such header. {cure}")
        if free.pop(key_of(name), None) is None:
            raise UsageError(f"{where}, which is named twice. Give each column one use.")
    return [key_of(name) for name in names]


def _recognise(table: Table, free: Mapping[str, str], role: str) -> list[str]:
    for names in _NAMES[role]:
        found = [[key] for key in free if key in names.split()]
        if role == "options":
            found += _option_series(table, free)
        if len(found) > 1:
            rivals = " and ".join(f'"{free[keys[0]]}"' for keys in found)
            raise DataError(
                f"{table.shown_as}: {rivals} could each be the {role}. "
                f"Say which with `columns: {{{role}: ...}}`."
            )
        if found:
            return found[0]
    return []


def _option_series(table: Table, free: Mapping[str, str]) -> list[list[str]]:
    """Runs of headers such as A, B, C or option_1, option_2, in the order of their marks."""
    runs: dict[tuple[str, bool], dict[int, str]] = {}
    for key in free:
        if parts := re.fullmatch(r"(option|choice|opt|answer|ending|)([a-z]|[0-9]{1,2})", key):
            stem, mark = parts.groups()
            place = int(mark) if mark.isdigit() else ord(mark) - ord("a") + 1
            runs.setdefault((stem, mark.isdigit()), {})[place] = key
    series = []
    for run in runs.values():
        place, keys = (0 if 0 in run else 1), []
        while place in run:
            keys.append(run[place])
            place += 1
        if len(keys) > 1 and place + 1 in run:
            raise DataError(
                f'{table.shown_as}: the option between "{free[keys[-1]]}" and '
                f'"{free[run[place + 1]]}" has no column. Mend its header, or list the options '
                "with `columns: {options: [...]}`."
            )
        if len(keys) > 1:
            series.append(keys)
    return series
