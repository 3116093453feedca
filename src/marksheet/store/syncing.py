"""Copies to each of two archives what only the other has. Nothing is changed or deleted."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from marksheet.atomic import replacing
from marksheet.errors import StoreError
from marksheet.store.archive import Archive
from marksheet.store.inventory import file_names, is_sound
from marksheet.store.runs import Entry, Manifest


class FarArchive(Protocol):
    """Files go by their names from the archive's root, such as "runs/ID.json"."""

    def names(self) -> set[str]: ...

    def download(self, name: str, to: Path) -> None: ...

    def upload(self, path: Path, name: str) -> None:
        """Whole or not at all."""


@dataclass
class Copied:
    runs: list[Manifest] = field(default_factory=list)
    files: int = 0
    # Runs with starter scores, which stay on their machine.
    kept: list[str] = field(default_factory=list)
    # What could not be copied, and why.
    problems: list[str] = field(default_factory=list)


def take_missing(archive: Archive, far: FarArchive) -> Copied:
    """All is checked beside the archive first, so that a newer format leaves it untouched."""
    incoming, have = Archive(archive.root.with_name(".incoming")), file_names(archive)
    shutil.rmtree(incoming.root, ignore_errors=True)
    copied, sound = Copied(), set()
    try:
        for name in sorted(far.names() - have):
            with replacing(incoming.root / name) as scratch:
                far.download(name, scratch)
            if is_sound(incoming, name):
                sound.add(name)
            else:
                copied.problems.append(
                    f"{name} is damaged on the remote. Delete it there, and sync on a machine "
                    "that has it."
                )
        for run_id in incoming.run_ids():
            if _run_name(run_id) not in sound:
                continue
            run = incoming.manifest(run_id)
            if lacking := _files_of(run.entries) - sound - have:
                sound.remove(_run_name(run_id))
                copied.problems.append(f"Run {run_id} is left out, as it needs {min(lacking)}.")
            else:
                copied.runs.append(run)
        for name in _parts_first(sound):
            (archive.root / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming.root / name).replace(archive.root / name)
    finally:
        shutil.rmtree(incoming.root, ignore_errors=True)
    copied.files = len(sound)
    return copied


def give_missing(
    archive: Archive, far: FarArchive, before: Callable[[list[Manifest]], None]
) -> Copied:
    """Trials and starter scores stay here. `before` sends whatever else the new runs need."""
    there, here, copied = far.names(), file_names(archive), Copied()
    wanted = {name for name in here if name.startswith("accepts/")}
    for run_id in archive.run_ids():
        names = {_run_name(run_id)} | {f"notifications/{run_id}.json"} & here
        if _run_name(run_id) not in there:
            try:
                run = archive.manifest(run_id)
            except StoreError as error:
                copied.problems.append(str(error))
                continue
            if run.trial:
                continue
            real = _files_of(entry for entry in run.entries if not entry.starter)
            if damaged := [name for name in real - there - wanted if not is_sound(archive, name)]:
                copied.problems.append(f"Run {run_id} stays here, as {min(damaged)} is damaged.")
                continue
            wanted |= real
            if any(entry.starter for entry in run.entries):
                copied.kept.append(run_id)
                continue
            copied.runs.append(run)
        wanted |= names
    # A result that the remote lost, or that was deleted there as damaged.
    wanted |= _lost_parts(archive, there, here - there - wanted)
    before(copied.runs)
    for name in _parts_first(wanted - there):
        far.upload(archive.root / name, name)
        copied.files += 1
    return copied


def copy_run(run: Manifest, source: Archive, target: Archive) -> None:
    for name in _parts_first(_files_of(run.entries)):
        with replacing(target.root / name) as scratch:
            shutil.copyfile(source.root / name, scratch)
    target.add_run(run)


def _lost_parts(archive: Archive, there: set[str], only_here: set[str]) -> set[str]:
    if not any(name.endswith(".parquet") for name in only_here):
        return set()
    shared = (run_id for run_id in archive.run_ids() if _run_name(run_id) in there)
    needed = {name for run_id in shared for name in _files_of(archive.manifest(run_id).entries)}
    return {name for name in needed & only_here if is_sound(archive, name)}


def _files_of(entries: Iterable[Entry]) -> set[str]:
    return {
        name
        for entry in entries
        for name in (f"results/{entry.result_id}.parquet", f"sheets/{entry.sheet}.parquet")
    }


def _run_name(run_id: str) -> str:
    return f"runs/{run_id}.json"


def _parts_first(names: set[str]) -> list[str]:
    """So that no reader sees a file before those that it names."""
    order = ("sheets/", "results/", "runs/")
    return sorted(names, key=lambda name: ([not name.startswith(f) for f in order], name))
