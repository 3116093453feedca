"""Brings the DuckDB file up to the archive, on a copy that is swapped in when it is whole."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from marksheet.atomic import PARTIAL_SUFFIX, replacing
from marksheet.store.archive import FORMAT, Archive, refuse_newer
from marksheet.store.connection import Connection, attached
from marksheet.store.runs import Entry, Manifest

# Raise this when schema.sql changes: a file of another layout is made anew from the archive.
LAYOUT = 2
_NESTED = {"subject", "environment", "scores", "slices", "calibration"}


def indexed_runs(path: Path) -> set[str] | None:
    """None if the file is missing, damaged, of another layout, or held by a writing client."""
    try:
        with attached(path, read_only=True) as database:
            [(found, layout)] = database.execute("FROM internal.version").fetchall()
            refuse_newer(found, path)
            if layout != LAYOUT:
                return None
            return {row[0] for row in database.execute("SELECT run_id FROM runs").fetchall()}
    except duckdb.Error:
        return None


def add_runs(path: Path, archive: Archive, run_ids: Sequence[str], *, anew: bool) -> None:
    for leftover in path.parent.glob(f".{path.name}.*{PARTIAL_SUFFIX}*"):
        leftover.unlink()
    with replacing(path) as copy:
        if not anew:
            shutil.copyfile(path, copy)
        with attached(copy, read_only=False) as database:
            if anew:
                database.execute(files("marksheet.store").joinpath("schema.sql").read_text())
                database.execute("INSERT INTO internal.version VALUES (?, ?)", [FORMAT, LAYOUT])
            for run_id in run_ids:
                database.begin()
                _add_run(database, archive, archive.manifest(run_id))
                database.commit()
            database.execute("CHECKPOINT marksheet")
        # A log left by a client that wrote to the old file must not be replayed on the new one.
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)


def _add_run(database: Connection, archive: Archive, run: Manifest) -> None:
    def insert(table: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            _insert(
                database, table, pa.Table.from_pylist([{"run_id": run.run_id} | r for r in rows])
            )

    times = {"started_at": _naive(run.started_at), "finished_at": _naive(run.finished_at)}
    facts = run.model_dump(include={"status", "trial", "replays", "data_hash", "imported"})
    insert("runs", [facts | times | {"scheduled": run.flags.scheduled}])
    insert("scorecards", [row.model_dump() for row in run.scorecards])
    insert("verdicts", [row.model_dump() for row in run.verdicts])
    insert("failures", [row.model_dump() for row in run.failures])
    insert("findings", [row.model_dump() | {"expectation": row.check} for row in run.findings])
    entries, scores, slices, calibration = [], [], [], []
    for entry in run.entries:
        _add_result(database, archive, entry)
        place: dict[str, Any] = {"model": entry.model, "benchmark": entry.benchmark}
        record = entry.model_dump_json(include=set(Entry.model_fields))
        entries.append(entry.model_dump(exclude=_NESTED) | {"record": record})
        scores += [
            place | score.model_dump() | {"is_headline": score is entry.scores[0]}
            for score in entry.scores
        ]
        slices += [place | score.model_dump() for score in entry.slices]
        calibration += [place | entry.calibration.model_dump()] if entry.calibration else []
    insert("calibration", calibration)
    insert("entries", entries)
    insert("scores", scores)
    insert("slice_scores", slices)


def _add_result(database: Connection, archive: Archive, entry: Entry) -> None:
    sheet = entry.sheet
    has_items = database.execute(
        """SELECT 1 FROM internal.entries JOIN internal.results USING (result_id)
           JOIN internal.sheets USING (sheet_key) WHERE benchmark = ? AND sheet = ? LIMIT 1""",
        [entry.benchmark, sheet],
    ).fetchone()
    if not has_items:
        _add_items(database, entry.benchmark, archive.sheet_table(sheet))
    sheet_key, new = _key(database, "sheet", "sheets", sheet)
    if new:
        _insert(database, "questions", _keyed(archive.sheet_table(sheet), "sheet_key", sheet_key))
        database.execute("INSERT INTO internal.sheets VALUES (?, ?)", [sheet, sheet_key])
    result_key, new = _key(database, "result_id", "results", entry.result_id)
    if new:
        answers = archive.answers_table(entry.result_id)
        _insert(database, "answers", _keyed(answers, "result_key", result_key))
        row = [entry.result_id, result_key, sheet_key]
        database.execute("INSERT INTO internal.results VALUES (?, ?, ?)", row)


def _add_items(database: Connection, benchmark: str, sheet: pa.Table) -> None:
    database.register("incoming", sheet)
    database.execute(
        """INSERT INTO internal.items
           SELECT $benchmark, item_id, item_hash, cluster, context, question, options, gold,
               gold_index, slices
           FROM incoming ANTI JOIN (FROM internal.items WHERE benchmark = $benchmark)
           USING (item_id, item_hash)""",
        {"benchmark": benchmark},
    )


def _key(database: Connection, column: str, table: str, name: str) -> tuple[int, bool]:
    """The row number that `name` has in `table`, or the next free one, and whether it is new."""
    [(known, count)] = database.execute(
        f"SELECT max({table[:-1]}_key) FILTER ({column} = ?), count(*) FROM internal.{table}",
        [name],
    ).fetchall()
    return (count, True) if known is None else (known, False)


def _keyed(table: pa.Table, column: str, key: int) -> pa.Table:
    rows = table.num_rows
    return table.append_column(column, pa.repeat(key, rows)).append_column("place", [range(rows)])


def _insert(database: Connection, table: str, rows: pa.Table) -> None:
    """Takes from `rows` the columns that the table has."""
    wanted = database.sql(f"FROM internal.{table}").columns
    database.register("incoming", rows.select([c for c in wanted if c in rows.column_names]))
    database.execute(f"INSERT INTO internal.{table} BY NAME FROM incoming")


def _naive(moment: datetime | None) -> datetime | None:
    return moment and moment.astimezone(UTC).replace(tzinfo=None)
