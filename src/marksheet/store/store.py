"""A workspace's store: what is published to it, and what is asked of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from marksheet.errors import StoreError, UsageError, suggest
from marksheet.store.archive import Archive
from marksheet.store.connection import attached
from marksheet.store.indexing import add_runs, indexed_runs
from marksheet.store.runs import Entry, Manifest


@dataclass(frozen=True)
class Rows:
    columns: list[str]
    values: list[tuple[Any, ...]]


@dataclass(frozen=True)
class PastVerdict:
    run_id: str
    level: str
    name: str
    verdict: str
    gated: bool


class Store:
    def __init__(self, root: Path) -> None:
        self.archive = Archive(root / "archive")
        self.database = root / "marksheet.duckdb"
        self._last_seen: tuple[object, set[str] | None] = (None, None)

    def publish(self, manifest: Manifest) -> None:
        # First, so that a store of a newer format is refused before anything is added to it.
        self.refresh()
        self.archive.add_run(manifest)
        self.refresh()

    def refresh(self, *, anew: bool = False) -> None:
        """Add the runs that the database lacks; make it anew if it is missing or damaged."""
        if not anew and self._indexed() == set(self.archive.run_ids()):
            return
        self.database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.database.with_name(".index.lock")):
            archived, indexed = self.archive.run_ids(), self._indexed()
            if not anew and indexed and (lost := indexed.difference(archived)):
                raise StoreError(
                    f"The archive lacks {len(lost)} runs that {self.database} has, such as "
                    f"{min(lost)}. Restore store/archive from a copy, or let them go with "
                    "`marksheet store rebuild`."
                )
            if not anew and indexed is not None:
                try:
                    missing = [run_id for run_id in archived if run_id not in indexed]
                    add_runs(self.database, self.archive, missing, anew=False)
                    return
                except duckdb.Error:
                    pass  # Damage deep in the file shows only now; the archive has it all.
            add_runs(self.database, self.archive, archived, anew=True)

    def run(self, name: str | None = None) -> Manifest:
        """The run whose id is or starts with `name`; by default the latest that is no trial."""
        if name is None or name == "latest":
            if latest := self.latest_run():
                return latest
            raise UsageError("There is no run in the store yet. Make one with `marksheet run`.")
        run_ids = self.archive.run_ids()
        matches = [run_id for run_id in run_ids if run_id.startswith(name)]
        if len(matches) == 1:
            return self.archive.manifest(matches[0])
        if matches:
            raise UsageError(f'"{name}" starts {len(matches)} run ids. Give more of the id.')
        raise UsageError(f'There is no run "{name}". {suggest(name, run_ids[-5:])}')

    def latest_run(self) -> Manifest | None:
        rows = self.select(
            "SELECT run_id FROM runs WHERE NOT trial ORDER BY started_at DESC LIMIT 1"
        )
        return self.archive.manifest(rows[0][0]) if rows else None

    def models(self) -> list[str]:
        return [row[0] for row in self.select("SELECT DISTINCT model FROM scores ORDER BY 1")]

    def series(self, model: str) -> list[Entry]:
        """The model's entries without trials: by training step, then time.

        An entry without a step follows all that came before it.
        """
        rows = self.select(
            """SELECT record FROM internal.entries JOIN runs USING (run_id)
               WHERE model = ? AND NOT trial
               ORDER BY coalesce(step, max(step) OVER (ORDER BY started_at), -1), started_at,
                   entries.rowid""",
            [model],
        )
        return [Entry.model_validate_json(row[0]) for row in rows]

    def past_verdicts(self, model: str) -> list[PastVerdict]:
        rows = self.select(
            "SELECT run_id, level, name, verdict, gated FROM verdicts WHERE model = ?", [model]
        )
        return [PastVerdict(*row) for row in rows]

    def has_had_real(self, dataset: str) -> bool:
        sql = "SELECT 1 FROM internal.entries WHERE dataset = ? AND edition <> 'starter' LIMIT 1"
        return bool(self.select(sql, [dataset]))

    def query(self, sql: str) -> Rows:
        """Run a user's SQL on the public views, read-only."""
        self.refresh()
        with attached(self.database, read_only=True) as database:
            try:
                if not database.extract_statements(sql):
                    raise UsageError("The query is empty. Try: marksheet query 'FROM scores'")
                cursor = database.execute(sql)
                return Rows([column[0] for column in cursor.description], cursor.fetchall())
            except (duckdb.IOException, duckdb.FatalException) as error:
                raise StoreError(
                    f"{error}\nIf the store is damaged: `marksheet store rebuild`."
                ) from None
            except duckdb.Error as error:
                cure = "The store is read-only; `marksheet query 'SHOW TABLES'` lists its views."
                raise UsageError(f"{error}\n{cure}") from None

    def _indexed(self) -> set[str] | None:
        """Opening the file takes longer than most queries, so this is asked only once."""
        if not self.database.exists():
            return None
        stat = self.database.stat()
        stamp = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        if stamp != self._last_seen[0]:
            self._last_seen = (stamp, indexed_runs(self.database))
        return self._last_seen[1]

    def select(self, sql: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Rows of the product's own SQL, with `values` bound; none while the store is empty."""
        if not self.database.exists() and not self.archive.run_ids():
            return []
        self.refresh()
        try:
            return self._fetch(sql, values)
        except duckdb.Error:
            self.refresh(anew=True)
            return self._fetch(sql, values)

    def _fetch(self, sql: str, values: Sequence[object]) -> list[tuple[Any, ...]]:
        with attached(self.database, read_only=True) as database:
            return database.execute(sql, values).fetchall()
