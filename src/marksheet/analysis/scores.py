"""A result's scores: each metric, and the headline for each slice, with clustered intervals."""

from collections import defaultdict
from dataclasses import asdict

from marksheet.stats import score_interval
from marksheet.store.archive import Archive
from marksheet.store.runs import Entry, Score, ScoredEntry, SliceScore


def score_entry(archive: Archive, entry: Entry) -> ScoredEntry:
    info = archive.result(entry.result_id)
    sheet = archive.sheet_table(info.sheet, ["cluster", "slices", "chance"]).to_pydict()
    answers = archive.answers_table(entry.result_id, ["scores", "truncated_tokens"]).to_pydict()
    by_metric = [dict(scores) for scores in answers["scores"]]

    def score(metric: str, rows: list[int]) -> Score:
        values = [by_metric[row][metric] for row in rows]
        estimate = score_interval(values, [sheet["cluster"][row] for row in rows])
        return Score(metric=metric, n=len(rows), **asdict(estimate))

    slices: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, memberships in enumerate(sheet["slices"]):
        for membership in memberships:
            slices[membership].append(row)
    return ScoredEntry(
        **dict(entry),
        scores=[score(metric, list(range(info.n))) for metric in info.metrics],
        slices=[
            SliceScore(slice=kind, name=name, **dict(score(info.metrics[0], rows)))
            for (kind, name), rows in sorted(slices.items())
        ],
        chance=sum(sheet["chance"]) / info.n,
        truncated_items=sum(cut > 0 for cut in answers["truncated_tokens"]),
        scoring_path=info.scoring_path,
        scoring_path_reason=info.scoring_path_reason,
        seconds=0.0 if entry.reused else info.seconds,
    )
