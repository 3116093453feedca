"""One cell's value as text, or as a list of texts, whatever format it came in."""

import ast
import json
import math
import re
import unicodedata
import warnings
from contextlib import suppress
from dataclasses import dataclass

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Python's way to print a list, and NumPy's, which leaves out the commas.
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED})\s*+,?\s*+)++\]")


class CellError(ValueError):
    """Ends a sentence that starts with the cell's place."""


@dataclass(frozen=True)
class Doubtful:
    """A value that may not be what its author typed. It will do for a slice, not for a prompt."""

    text: str
    why: str


def plain_name(header: str) -> str:
    """`Option A`, `optionA ` and `OPTION-A` are one name; this is its spelling as a slice."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", header).casefold()).strip("_")


def key_of(header: str) -> str:
    """What headers are matched by."""
    return plain_name(header).replace("_", "")


def as_text(value: object) -> str:
    if isinstance(value, Doubtful):
        raise CellError(value.why)
    if isinstance(value, list | dict | bytes):
        raise CellError("should hold one piece of text. Flatten it, or map another column.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    # Fifteen digits are what a spreadsheet shows: 0.3, not 0.30000000000000004.
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    if re.search("[\ud800-\udfff]", text):
        raise CellError("holds half of a Unicode character. Type it again.")
    # Pasted text brings no-break spaces, which nobody sees but a tokenizer does.
    text = re.sub(r"\r+\n?", "\n", text).replace("\u00a0", " ")
    return unicodedata.normalize("NFC", text).strip()


def as_label(value: object) -> str:
    """Any value as text, for a slice."""
    if isinstance(value, Doubtful):
        return value.text
    if isinstance(value, list | dict | bytes):
        return json.dumps(value, default=str, sort_keys=True) if value else ""
    return as_text(value)


def is_blank(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value.strip())


def as_list(value: object, *, numbers: bool) -> list[str] | None:
    """The texts of a cell that holds several, or None for a cell that holds one.

    `numbers` says whether the text `[1, 2]` is a list, as it is for options but not for an answer.
    """
    if isinstance(value, str):
        value = _written_list(value.strip(), numbers)
    if isinstance(value, dict):
        value = _labelled(value)
    if not isinstance(value, list):
        return None
    if value and all(isinstance(entry, dict) and "text" in entry for entry in value):
        value = _labelled({key: [entry.get(key) for entry in value] for key in ("text", "label")})
    return [as_text(entry) for entry in value]


def _written_list(text: str, numbers: bool) -> object:
    if not text.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        entries = json.loads(text)
        if numbers or all(isinstance(entry, str) for entry in entries):
            return json.loads(text, parse_float=str)
    if _PRINTED_LIST.fullmatch(text):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(quoted) for quoted in re.findall(_QUOTED, text)]
    return None


def _labelled(value: dict[str, object]) -> list[object]:
    """From `{"A": "x", "B": "y"}` or `{"text": ["x", "y"], "label": ["A", "B"]}`."""
    texts, labels = value.get("text"), value.get("label")
    pairs = list(value.items())
    if isinstance(texts, list):
        if not isinstance(labels, list) or len(labels) != len(texts) or None in labels:
            return texts
        pairs = list(zip(map(str, labels), texts, strict=True))
    by_label = {label.strip().upper(): text for label, text in pairs}
    for first in "A10":
        order = [chr(ord(first) + place) for place in range(min(len(pairs), 26))]
        if sorted(by_label) == order:
            return [by_label[label] for label in order]
    raise CellError("has labels that do not run A, B, C or 1, 2, 3. Make it a plain list.")
