"""Text on the page. It all goes through one escape, and never through Markdown."""

from collections.abc import Iterable, Mapping

import streamlit as st
from markupsafe import Markup

from marksheet.dashboard.signs import SIGNS
from marksheet.report.tables import Table
from marksheet.report.text import printable

# A longer table scrolls.
_MOST_ROWS = 30


def markup(template: str, *values: object) -> Markup:
    """The template is ours. Each value is escaped, unless it is markup already."""
    return Markup(template).format(
        *(value if isinstance(value, Markup) else printable(str(value)) for value in values)
    )


def joined(parts: Iterable[Markup]) -> Markup:
    return Markup().join(parts)


def show(template: str, *values: object) -> None:
    st.html(str(markup(template, *values)))


def sign(kind: str, word: str | None = None) -> Markup:
    own = SIGNS[kind]
    template = '<span class="ms-sign" style="--tone:{}">{} {}</span>'
    return markup(template, own.colour, own.symbol, word or own.word)


def banner(kind: str, sentence: str, *, large: bool = False) -> None:
    show(
        '<div class="ms-banner{}" role="status" style="--tone:{}">{} <div>{}</div></div>',
        *(" large" if large else "", SIGNS[kind].colour, sign(kind), _prose(sentence)),
    )


def signed_line(kind: str, sentence: str) -> None:
    show('<div class="ms-line">{} <div>{}</div></div>', sign(kind), sentence)


def heading(title: str, lead: str = "", *, minor: bool = False) -> None:
    show(
        '<div class="ms-heading{}"><h2>{}</h2> {}</div>',
        *(" minor" if minor else "", title, _paragraphs([lead])),
    )


def text(*lines: str) -> None:
    if any(lines):
        show('<div class="ms-text">{}</div>', _paragraphs(lines))


def notes(*lines: str) -> None:
    if any(lines):
        show('<div class="ms-notes">{}</div>', _paragraphs(lines))


def quote(words: str) -> None:
    """Exactly as it is, line breaks and all."""
    show('<div class="ms-quote" tabindex="0">{}</div>', words)


def facts(named: Mapping[str, object]) -> None:
    pairs = (markup("<div><dt>{}</dt> <dd>{}</dd></div> ", *pair) for pair in named.items())
    show('<dl class="ms-facts">{}</dl>', joined(pairs))


def table(content: Table, *, titled: bool = False) -> None:
    def row(tag: str, cells: Iterable[str]) -> Markup:
        template = f'<{tag} class="{{}}">{{}}</{tag}> '
        kinds = ("number" if at in content.right else "" for at in range(len(content.columns)))
        pairs = zip(kinds, cells, strict=True)
        return markup("<tr>{}</tr>", joined(markup(template, *pair) for pair in pairs))

    if titled:
        heading(content.title, minor=True)
    text(*content.above)
    if content.rows:
        show(
            '<div class="ms-table{}"><table><thead>{}</thead><tbody>{}</tbody></table></div>',
            " long" if len(content.rows) > _MOST_ROWS else "",
            *(row("th", content.columns), joined(row("td", cells) for cells in content.rows)),
        )
    notes(*content.below)


def _paragraphs(lines: Iterable[str]) -> Markup:
    return joined(markup("<p>{}</p> ", _prose(line)) for line in lines if line)


def _prose(sentence: str) -> Markup:
    """Our messages put commands between backticks."""
    parts = sentence.split("`") if sentence.count("`") % 2 == 0 else [sentence]
    return joined(markup("<code>{}</code>" if at % 2 else "{}", p) for at, p in enumerate(parts))
