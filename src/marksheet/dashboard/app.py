"""The page of scores."""

from pathlib import Path

import altair as alt
import pandas as pd
import streamlit as st

from marksheet.analysis.reading import Reading
from marksheet.analysis.review import Review
from marksheet.errors import MarksheetError
from marksheet.report.tables import Table, comparison_table, ranking_table, scorecard_table
from marksheet.report.text import markdown_text
from marksheet.workspace import Workspace


def draw(root: Path) -> None:
    st.set_page_config(page_title="Marksheet", layout="wide")
    st.title("Marksheet")
    try:
        reading = Reading.of(Workspace.find(root))
        if reading.store.latest_run() is None:
            st.info("There is no run yet. Make one with `marksheet run`, then reload this page.")
            return
        review = reading.review()
    except MarksheetError as error:
        st.error(markdown_text(str(error)))
        return
    banner = {"fine": st.success, "regressed": st.error, "incomplete": st.error}
    banner.get(review.outcome, st.info)(markdown_text(review.sentence))
    st.caption(f"Run {review.run_id}, started {review.started_at:%Y-%m-%d %H:%M} UTC")
    for line in (*review.problems, *review.notes):
        st.text(line)
    if review.scorecards:
        st.altair_chart(_score_chart(review))
    for card in review.scorecards:
        _table(scorecard_table(card))
    if review.ranking.places:
        _table(ranking_table(review.ranking))
    for comparison in review.comparisons:
        if comparison.worth_showing:
            _table(comparison_table(comparison))


def _table(table: Table) -> None:
    st.subheader(markdown_text(table.title))
    for line in table.above:
        st.text(line)
    st.dataframe(pd.DataFrame(table.rows, columns=table.columns), hide_index=True, height="content")
    for line in table.below:
        st.caption(markdown_text(line))


def _score_chart(review: Review) -> alt.LayerChart | alt.FacetChart:
    scores = pd.DataFrame(
        {"Model": card.model, "Benchmark": line.name, "Protocol": line.protocol}
        | {name: 100 * getattr(line, name) for name in ("value", "low", "high", "chance")}
        for card in review.scorecards
        for line in card.benchmarks
    )
    rows = alt.Chart(scores).encode(
        y=alt.Y("Benchmark:N", sort=None, title=None, axis={"labelLimit": 300})
    )
    models = rows.encode(yOffset="Model:N", color="Model:N")
    title = "Score with its 95% interval; the grey tick is chance"
    return alt.layer(
        models.mark_rule(strokeWidth=2).encode(
            x=alt.X("low:Q", title=title, scale=alt.Scale(domain=[0, 100])), x2="high:Q"
        ),
        models.mark_circle(size=70, opacity=1).encode(x="value:Q", tooltip=["Model", "Protocol"]),
        rows.mark_tick(color="grey", thickness=2).encode(x="chance:Q"),
    ).properties(height=alt.Step(20))
