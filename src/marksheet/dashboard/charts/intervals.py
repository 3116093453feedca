"""A row for each figure, with its interval: rankings, forest plots and slices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from marksheet.dashboard.charts.drawing import (
    CLICKABLE,
    IN_ORDER,
    INK,
    Spec,
    draw,
    in_points,
    number,
    ordered,
    tooltip,
    with_interval,
)
from marksheet.dashboard.signs import BLUE, GREY

_ROW_HEIGHT = 27


@dataclass(frozen=True)
class Row:
    """In fractions. With no value, only the label and the note are drawn."""

    label: str
    value: float | None
    low: float | None
    high: float | None
    # Written to the right, after the figure.
    note: str = ""
    colour: str = BLUE
    shape: str = "circle"
    # A level to hold the figure against, such as chance.
    tick: float | None = None
    # Half the width of a band around 0.
    band: float | None = None
    detail: str = ""
    # What a click on it chooses.
    id: str = ""
    chosen: bool = False


def interval_chart(
    rows: Sequence[Row],
    title: str,
    *,
    signed: bool = False,
    span: tuple[float, float] | None = None,
    lines: Mapping[str, float] | None = None,
    margins: tuple[int, int] | None = None,
    on_click: Callable[[str], None] | None = None,
) -> None:
    """`span` and `lines` are in points. Charts with the same span and margins line up."""
    data = [
        {name: in_points(getattr(row, name)) for name in ("value", "low", "high", "tick", "band")}
        | {name: getattr(row, name) for name in ("label", "colour", "shape", "id", "note")}
        | {
            "row": ordered(place, row.label),
            "figure": with_interval(row.value, row.low, row.high, signed=signed),
            "written": with_interval(row.value, None, None, signed=signed),
            "detail": row.detail,
            "shade": 0.16 if row.chosen else 0.0,
        }
        for place, row in enumerate(rows)
    ]
    scale: Spec = {"domain": list(span), "nice": False} if span else {"zero": True}
    axis = {"title": title, "tickCount": 6, "grid": True, "format": "+~r" if signed else "~r"}
    if signed:
        axis["labelExpr"] = "datum.value == 0 ? '0' : datum.label"

    def x(field: str) -> Spec:
        return number(field, scale=scale, axis=axis)

    labels = IN_ORDER | {"labelLimit": 280, "labelPadding": 10, "grid": False}
    if margins:
        labels |= {"minExtent": margins[0], "maxExtent": margins[0], "labelLimit": margins[0] - 12}
    y = {"y": {"field": "row", "type": "ordinal", "axis": labels}}
    own = {"field": "colour", "type": "nominal", "scale": None}
    hints = tooltip(label="Name", figure="Points (95% interval)")
    hints += tooltip(detail="Details") if any(row.detail for row in rows) else []
    band = {
        "transform": [{"filter": "datum.band > 0"}, {"calculate": "-datum.band", "as": "from"}],
        "mark": {"type": "rect", "color": GREY, "opacity": 0.22},
        "encoding": y | {"x": x("from"), "x2": {"field": "band"}},
    }
    tick = {
        "mark": {"type": "tick", "color": GREY, "thickness": 2, "size": 17, "opacity": 1},
        "encoding": y | {"x": x("tick")},
    }

    def beside(field: str, align: str, distance: int, **looks: object) -> Spec:
        mark = {"type": "text", "align": align, "x": "width", "dx": distance, **looks}
        return {"mark": mark, "encoding": y | {"text": {"field": field}}}

    layers: list[Spec] = [
        *([band] if any(row.band for row in rows) else []),
        *(layer for line in (lines or {}).items() for layer in _line(*line)),
        *([tick] if any(row.tick is not None for row in rows) else []),
        {
            "mark": {"type": "rule", "strokeWidth": 2.5, "opacity": 0.6, "clip": True},
            "encoding": y | {"x": x("low"), "x2": {"field": "high"}, "color": own},
        },
        {
            "mark": {"type": "point", "filled": True, "size": 120, "opacity": 1},
            "encoding": y | {"x": x("value"), "color": own, "shape": own | {"field": "shape"}},
        },
        beside("written", "right", 50, fontWeight=600),
        beside("note", "left", 60, limit=margins[1] - 60 if margins else 0),
        # Unseen, it holds the right margin open.
        *([beside("written", "right", margins[1], fill="transparent")] if margins else []),
        {
            "mark": {"type": "rect", "color": BLUE, "cursor": "pointer" if on_click else "default"},
            "encoding": y | {"fillOpacity": number("shade", scale=None), "tooltip": hints},
            **(CLICKABLE if on_click else {}),
        },
    ]
    if two_lines := any("\n" in row.label for row in rows):
        labels["labelOffset"] = -7
    draw({"layer": layers, "height": {"step": _ROW_HEIGHT + 13 * two_lines}}, data, title, on_click)


def _line(label: str, at: float) -> list[Spec]:
    where = {"data": {"values": [{"at": at, "label": label}]}}
    dashes = [4, 3] if label else [1, 0]
    layers = [
        where
        | {
            "mark": {"type": "rule", "color": INK, "opacity": 0.5, "strokeDash": dashes},
            "encoding": {"x": number("at")},
        },
        where
        | {
            "mark": {"type": "text", "y": -8, "fontSize": 12, "opacity": 0.7},
            "encoding": {"x": number("at"), "text": {"field": "label"}},
        },
    ]
    return layers if label else layers[:1]
