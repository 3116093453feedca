"""Knows a log again by its content: wherever it was moved, and with or without its samples."""

from marksheet.exchange.logs import Log, LoggedResult, Source, matches_metric
from marksheet.hashing import digest
from marksheet.store.runs import Manifest, ScoredEntry


def signature_of(key: str, source: Source, log: Log) -> str:
    """Of what a results file says by itself."""
    totals = {result.placing.benchmark: result.stated for result in log.results}
    return digest([key, str(source.date), log.subject.digest, totals])


def holds(run: Manifest, log: Log, wanted: str | None) -> bool:
    """Whether a run of the log's signature has all its answers, and the wanted headline."""
    entries = {entry.benchmark: entry for entry in run.entries}
    return all(_holds(entries[r.placing.benchmark], r, wanted) for r in log.results)


def _holds(entry: ScoredEntry, result: LoggedResult, wanted: str | None) -> bool:
    stored, headline = entry.scores[0].metric, next(iter(result.stated))
    if stored == headline:
        return not result.questions or entry.origin == result.known_as
    newly_wanted = matches_metric(headline, wanted) and not matches_metric(stored, wanted)
    return not newly_wanted and (entry.paired or not result.means)
