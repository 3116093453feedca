"""What all charts share: their look, and how a click reaches the URL."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import streamlit as st

from marksheet.analysis.sentences import points
from marksheet.dashboard.signs import BLUE
from marksheet.hashing import digest

Spec = dict[str, Any]

# The page's own text colour, whichever theme it has.
INK = "currentColor"
_COLOURS = (
    *(BLUE, "#e8853a", "#2aa198", "#a567c9", "#d65f93"),
    *("#8a9a2b", "#9c755f", "#5cb3e6", "#c9a227", "#7f8794"),
)
_SHAPES = ("circle", "square", "diamond", "triangle-right", "cross", "triangle-left")
_PICK = "pick"
# For the one layer that takes clicks. Its rows have an `id`.
CLICKABLE = {"params": [{"name": _PICK, "select": {"type": "point", "fields": ["id"]}}]}
_AXIS = {"labelColor": INK, "labelOpacity": 0.8, "titleColor": INK, "titleOpacity": 0.7}
_CONFIG = {
    "axis": _AXIS
    | {"labelFontSize": 13, "titleFontSize": 12, "titlePadding": 8, "labelFlush": False},
    "legend": {"labelColor": INK, "labelFontSize": 13, "labelLimit": 220, "title": None},
    "text": {"color": INK, "fontSize": 13},
}


def draw(
    spec: Spec,
    rows: Sequence[Mapping[str, object]],
    about: str,
    on_click: Callable[[str], None] | None = None,
) -> None:
    whole = spec | {
        "config": _CONFIG,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": {"left": 4, "right": 8, "top": 6, "bottom": 4},
        # A canvas knows no `currentColor`.
        "usermeta": {"embedOptions": {"renderer": "svg"}},
    }
    data = pa.Table.from_pylist(list(rows))
    if on_click is None:
        st.vega_lite_chart(data, whole, width="stretch", alt=about)
        return
    # A new key after each click, so that the chart keeps no selection apart from the URL's.
    key = digest([about, [row["id"] for row in rows], st.session_state.get("clicks", 0)])

    def clicked() -> None:
        st.session_state["clicks"] = st.session_state.get("clicks", 0) + 1
        for picked in st.session_state[key]["selection"][_PICK]:
            if picked.get("id"):
                on_click(picked["id"])

    st.vega_lite_chart(data, whole, width="stretch", alt=about, key=key, on_select=clicked)


def number(field: str, **rest: object) -> Spec:
    return {"field": field, "type": "quantitative", **rest}


def ordered(place: int, label: str) -> str:
    """A label that sorts by its place and stays distinct. `IN_ORDER` shows it without the place."""
    return f"{place:04}{label}"


IN_ORDER = {
    "labelExpr": "split(slice(datum.label, 4), '\\n')",
    "ticks": False,
    "domain": False,
    "title": None,
}


def series(field: str, names: Sequence[str], columns: int = 4) -> Spec:
    """Colour and shape together, with one legend."""
    legend = {"orient": "bottom", "columns": columns, "title": None, "symbolOpacity": 1}
    return {
        channel: {
            "field": field,
            "type": "nominal",
            "scale": {"domain": list(names), "range": list(looks)},
            "legend": legend,
        }
        for channel, looks in (("color", _COLOURS), ("shape", _SHAPES))
    }


def tooltip(**titles: str) -> list[Spec]:
    return [{"field": field, "type": "nominal", "title": title} for field, title in titles.items()]


def in_points(fraction: float | None) -> float | None:
    return None if fraction is None else 100 * fraction


def with_interval(
    value: float | None, low: float | None, high: float | None, *, signed: bool = False
) -> str:
    middle, start, end = (
        points(v, signed=signed).replace("-", "\u2212") for v in (value, low, high)
    )
    return f"{middle} ({start} to {end})" if start else middle
