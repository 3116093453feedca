"""Finds the answer in what a model wrote. Where a reply is unclear, it finds none."""

import re

_THINKING_STARTS = re.compile(r"<think(?:ing)?>|\[THINK\]")
_THINKING_ENDS = re.compile(r"</think(?:ing)?>|\[/THINK\]")
# With no stop strings, a base model answers and then makes up the next question.
_NEXT_QUESTION = re.compile(r"\n[ \t]*(?:Q|Question|Article|Passage|Query):")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]{0,200}\}){1,200})\}")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_ANNOUNCED = re.compile(
    r"(?:\banswer[*_]{0,2}(?: is\b[*_]{0,2}:?| ?:)|<answer>)[\s*_]{0,20}(?=([^\n<]{1,500}))",
    re.IGNORECASE,
)
_OPENING_LETTER = re.compile(r"(?i:option |choice |letter )?[(\[]?([A-Za-z])(?![\w'\u2019])(.*)")
_MARKED_LETTER = re.compile(r"(?:\*\*|\(|\b(?i:option|choice) )([A-Z])(?:\*\*|[.):,]|$| is\b)")
_LISTED_LETTER = re.compile(r"^[ \t*(-]{0,8}([A-Z])[.):]", re.MULTILINE)
_SECOND_LETTER = re.compile(r"[)\]]? ?(?:,|/|&|or\b|and\b) ?(?:or |and )?\(?[A-Z](?:[,.)/]|$| or)")
_DECORATION = " \t\r*_`$\"'"


def after_thinking(reply: str | None) -> str:
    """What follows the model's reasoning; empty if the reasoning never ends."""
    # Some templates open the block themselves, so a reply may hold only its end.
    final = _THINKING_ENDS.split(reply or "")[-1]
    return "" if _THINKING_STARTS.search(final) else final.strip()


def find_short_answer(reply: str | None) -> str | None:
    """The last boxed or announced answer, else the first line."""
    text = _own_answer(reply)
    stated = _stated_answers(text) or [text.partition("\n")[0]]
    return _undecorated(stated[-1]) or None


def find_letter(reply: str | None, letters: str) -> str | None:
    text = _own_answer(reply)
    first_line = text.partition("\n")[0]
    for stated in reversed(_stated_answers(text)):
        if letter := _opening_letter(stated):
            return letter if letter in letters else None
    # A reply that goes through the options in turn opens with a letter that it has not chosen.
    is_a_list = len(set(_LISTED_LETTER.findall(text))) > 1 and len(_undecorated(first_line)) > 3
    if is_a_list:
        return None
    if letter := _opening_letter(first_line):
        return letter if letter in letters else None
    marked = set(_MARKED_LETTER.findall(text)) | set(_LISTED_LETTER.findall(text))
    marked |= {_undecorated(line) for line in text.split("\n")}
    found = marked & set(letters)
    return found.pop() if len(found) == 1 else None


def _own_answer(reply: str | None) -> str:
    return _NEXT_QUESTION.split(after_thinking(reply), maxsplit=1)[0]


def _stated_answers(text: str) -> list[str]:
    boxed = [_LATEX_TEXT.sub(r"\1", content) for content in _BOXED.findall(text)]
    return boxed or _ANNOUNCED.findall(text)


def _undecorated(text: str) -> str:
    return text.strip(_DECORATION).removesuffix(".").strip(_DECORATION)


def _opening_letter(text: str) -> str | None:
    match = _OPENING_LETTER.match(_undecorated(text.replace("**", "")))
    if not match or _SECOND_LETTER.match(match[2]):
        return None
    letter, rest = match[1], match[2]
    if rest in ("", ")", "]"):
        return letter.upper()
    # Before more text a letter needs a mark, or "A cat" and "I think" would be answers.
    is_marked = re.match(r"[)\]]|[.:,](?:\s|$)| [-\u2013\u2014(]", rest)
    gives_a_reason = re.match(r" (?:because|since|is (?:the )?(?:correct|right|best))\b", rest)
    return letter if letter.isupper() and (is_marked or gives_a_reason) else None
