"""Immutable files, each written whole. Two archives merge by copying what the other lacks."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from marksheet.atomic import replacing, write_text
from marksheet.errors import StoreError
from marksheet.hashing import digest
from marksheet.records import Record
from marksheet.store import tables
from marksheet.store.results import Answer, Question, ResultInfo
from marksheet.store.runs import Acceptance, Manifest, Notification, timed_id

FORMAT = 1
_HEADER = b"marksheet"

Stored = TypeVar("Stored", bound=Record)


def refuse_newer(found: int, path: Path) -> None:
    if found > FORMAT:
        raise StoreError(
            f"{path} has format {found}, and this Marksheet reads up to format {FORMAT}. "
            "Upgrade Marksheet. Nothing was changed."
        )


@dataclass(frozen=True)
class Archive:
    root: Path

    def add_sheet(self, questions: Sequence[Question]) -> str:
        """Items and prompts are kept once, for all the models that were asked them."""
        items = [[q.item.id, q.item.content_hash, q.item.cluster, q.class_name] for q in questions]
        rest = [[dict(q.item.slices), q.prompt.digest, q.prompt_hash, q.chance] for q in questions]
        sheet = digest([items, rest])
        if not self._sheet(sheet).exists():
            _write_table(self._sheet(sheet), tables.sheet_table(questions), {})
        return sheet

    def add_result(
        self, info: ResultInfo, questions: Sequence[Question], answers: Sequence[Answer]
    ) -> None:
        if not self._result(info.result_id).exists():
            table = tables.answers_table(questions, answers, info.metrics[0])
            _write_table(self._result(info.result_id), table, info.model_dump(mode="json"))

    def add_run(self, manifest: Manifest) -> None:
        if not self.has_run(manifest.run_id):
            _write_record(self._run(manifest.run_id), manifest)

    def add_acceptance(self, acceptance: Acceptance) -> None:
        name = timed_id(acceptance.accepted_at)
        _write_record(self.root / "accepts" / f"{name}.json", acceptance)

    def add_notification(self, notification: Notification) -> None:
        _write_record(self._notification(notification.run_id), notification)

    def notification(self, run_id: str) -> Notification | None:
        path = self._notification(run_id)
        return _read_record(path, Notification) if path.exists() else None

    def has_run(self, run_id: str) -> bool:
        return self._run(run_id).exists()

    def run_ids(self) -> list[str]:
        return sorted(path.stem for path in self._files("runs", "*.json"))

    def manifest(self, run_id: str) -> Manifest:
        return _read_record(self._run(run_id), Manifest)

    def acceptances(self) -> list[Acceptance]:
        found = [_read_record(path, Acceptance) for path in self._files("accepts", "*.json")]
        return sorted(found, key=lambda acceptance: acceptance.accepted_at)

    def family(self, family: str) -> list[ResultInfo]:
        """Newest first."""
        found = [self.result(path.stem) for path in self._files("results", f"{family}-*.parquet")]
        return sorted(found, key=lambda info: info.created_at, reverse=True)

    def result(self, result_id: str) -> ResultInfo:
        with _parquet(self._result(result_id)) as (_, header):
            return ResultInfo.model_validate(header)

    def sheet_table(self, sheet: str, columns: Sequence[str] | None = None) -> pa.Table:
        with _parquet(self._sheet(sheet)) as (file, _):
            return file.read(columns)

    def answers_table(self, result_id: str, columns: Sequence[str] | None = None) -> pa.Table:
        with _parquet(self._result(result_id)) as (file, _):
            return file.read(columns)

    def questions(self, sheet: str, rows: Sequence[int] | None = None) -> list[Question]:
        return tables.questions_of(_only(self.sheet_table(sheet), rows))

    def answers(self, result_id: str, rows: Sequence[int] | None = None) -> list[Answer]:
        return tables.answers_of(_only(self.answers_table(result_id), rows))

    def _files(self, folder: str, pattern: str) -> list[Path]:
        # Copying to other file systems leaves hidden companions beside each file.
        return [path for path in (self.root / folder).glob(pattern) if path.name[0] != "."]

    def _run(self, run_id: str) -> Path:
        return self.root / "runs" / f"{run_id}.json"

    def _notification(self, run_id: str) -> Path:
        return self.root / "notifications" / f"{run_id}.json"

    def _result(self, result_id: str) -> Path:
        return self.root / "results" / f"{result_id}.parquet"

    def _sheet(self, sheet: str) -> Path:
        return self.root / "sheets" / f"{sheet}.parquet"


def _only(table: pa.Table, rows: Sequence[int] | None) -> pa.Table:
    return table if rows is None else table.take(pa.array(rows, pa.int64()))


def _write_record(path: Path, record: Record) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record.model_dump(mode="json")}, indent=1))


def _write_table(path: Path, table: pa.Table, header: dict[str, Any]) -> None:
    table = table.replace_schema_metadata({_HEADER: json.dumps({"format": FORMAT, **header})})
    with replacing(path) as scratch, scratch.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _read_record(path: Path, kind: type[Stored]) -> Stored:
    with _reading(path):
        fields = json.loads(path.read_bytes())
        refuse_newer(fields["format"], path)
        return kind.model_validate(fields)


@contextmanager
def _parquet(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    with _reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        header = json.loads(file.metadata.metadata[_HEADER])
        refuse_newer(header["format"], path)
        yield file, header


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        state = "is missing" if isinstance(error, FileNotFoundError) else "is damaged"
        raise StoreError(f"{path} {state}. Restore it from a copy of the archive.") from error
