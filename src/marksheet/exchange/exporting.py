"""Writes one run to a folder, in one of the formats."""

from pathlib import Path

from marksheet.errors import UsageError
from marksheet.exchange.eee.writing import write_records
from marksheet.exchange.tables import TABLES, write_table
from marksheet.store.runs import Manifest
from marksheet.store.store import Store
from marksheet.workspace import Workspace


def export_run(workspace: Workspace, run: Manifest, output: Path, format: str | None) -> list[Path]:
    """An `output` that is named like a CSV or Parquet file gets the scores alone."""
    if not run.entries:
        raise UsageError(f"Run {run.run_id} ({run.status}) has no results. Name another run.")
    archive, ending = Store(workspace.store).archive, output.suffix.lower().removeprefix(".")
    one_file = ending in ("csv", "parquet", "json", "jsonl") and not output.is_dir()
    format = format or (ending if one_file and ending in ("csv", "parquet") else "csv")
    if one_file and ending != format:
        raise UsageError(f"{output} cannot hold the format {format}. Name a folder.")
    folder = output.parent if one_file else output
    # The records go into a folder called data, as a workspace's datasets do.
    _check_place(workspace, folder / "data" if format == "eee" else folder)
    if format == "eee":
        return write_records(archive, run, output)
    paths = {"scores": output} if one_file else {n: output / f"{n}.{format}" for n in TABLES}
    for name, path in paths.items():
        write_table(TABLES[name](archive, run), path, as_csv=format == "csv")
    return list(paths.values())


def _check_place(workspace: Workspace, folder: Path) -> None:
    for own in (workspace.data, workspace.store):
        if folder.resolve().is_relative_to(own.resolve()):
            raise UsageError(
                f"The export would go into the workspace's {own.name}/. Name another folder."
            )
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise UsageError(f"{file} is a file. Name a folder.")
