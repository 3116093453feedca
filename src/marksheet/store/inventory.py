"""An archive's files by their names from its root, such as "runs/ID.json"."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from marksheet.errors import StoreError
from marksheet.store.archive import Archive

# Half-written and hidden files have other names.
FILE_NAME = re.compile(
    r"(runs|accepts|notifications)/\w[\w-]*\.json|(results|sheets)/\w[\w-]*\.parquet"
)


def file_names(archive: Archive, folder: str = "*") -> set[str]:
    found = (f"{path.parent.name}/{path.name}" for path in archive.root.glob(f"{folder}/*"))
    return set(filter(FILE_NAME.fullmatch, found))


def notified_run_ids(archive: Archive) -> list[str]:
    return sorted(PurePosixPath(name).stem for name in file_names(archive, "notifications"))


def is_sound(archive: Archive, name: str) -> bool:
    """Whether all of it can be read. A newer format is an error, not damage."""
    path = PurePosixPath(name)
    readers: dict[str, Callable[[str], object]] = {
        "runs": archive.manifest,
        "results": archive.answers_table,
        "sheets": archive.sheet_table,
        "notifications": archive.notification,
        "accepts": archive.acceptance,
    }
    try:
        readers[path.parent.name](path.stem)
    except StoreError as error:
        if error.__cause__ is None:
            raise
        return False
    return True
