"""The report as one HTML file, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from marksheet.analysis.review import Review
from marksheet.report.charts import comparison_chart, scorecard_chart
from marksheet.report.tables import (
    COMPARISON_LEGEND,
    comparison_table,
    detail_tables,
    ranking_table,
    scorecard_table,
)


def html_report(review: Review) -> str:
    jinja = Environment(
        loader=PackageLoader("marksheet.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return jinja.get_template("report.html.jinja").render(
        review=review,
        legend=COMPARISON_LEGEND,
        comparisons=[
            (comparison_table(comparison), comparison_chart(comparison))
            for comparison in review.comparisons
            if comparison.worth_showing
        ],
        ranking=ranking_table(review.ranking) if review.ranking.places else None,
        scorecards=[
            (scorecard_table(card), scorecard_chart(card), detail_tables(card))
            for card in review.scorecards
        ],
    )
