"""The files that DVC rewrites in place, and that a kill or a full disk therefore leaves torn."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from marksheet.atomic import replacing
from marksheet.errors import UsageError
from marksheet.pipeline.processes.trees import is_alive
from marksheet.workspace import Workspace
from marksheet.yaml_files import read_yaml

# A process's start is known only to about a second.
_CLOCK_SLACK = 2


def path_holders(workspace: Workspace) -> set[int]:
    """The `dvc` processes that have claimed the files of a stage, whether they live or not."""
    try:
        claims = json.loads(_claims(workspace).read_bytes())
        readers = [claim for listed in claims.get("read", {}).values() for claim in listed]
        return {claim["pid"] for claim in (*claims.get("write", {}).values(), *readers)}
    except (FileNotFoundError, ValueError):
        return set()


def keep_lock_file(workspace: Workspace) -> None:
    """For a stage to call: DVC has just read dvc.lock, and rewrites it when the stage ends."""
    if not (lock := workspace.root / "dvc.lock").exists():
        _kept(workspace).unlink(missing_ok=True)
    elif lock.stat().st_size:
        _copy(lock, _kept(workspace))


def mend_dvc_state(workspace: Workspace) -> None:
    from dvc.lock import LockError, make_lock

    if not (folder := _claims(workspace).parent).is_dir():
        return
    # DVC's own lock: a `dvc` that has it may be writing these files just now.
    with suppress(LockError), make_lock(str(folder / "lock")):
        if not any(_still_holds(workspace, pid) for pid in path_holders(workspace)):
            _claims(workspace).unlink(missing_ok=True)
        if _is_torn(lock := workspace.root / "dvc.lock"):
            _copy(lock, workspace.state / "dvc.lock.torn")
            _copy(_kept(workspace), lock) if _kept(workspace).exists() else lock.unlink()


def mending_command(workspace: Workspace) -> list[str]:
    """For after a kill: a bare `dvc repro` meets these files before any code of ours runs."""
    return [sys.executable, "-P", "-m", __name__, str(workspace.root)]


def _still_holds(workspace: Workspace, pid: int) -> bool:
    """DVC asks only whether the id exists, as that of a zombie or of a later process does."""
    try:
        process, written = psutil.Process(pid), _claims(workspace).stat().st_mtime
        return is_alive(process) and bool(process.create_time() < written + _CLOCK_SLACK)
    except psutil.NoSuchProcess:
        return False


def _is_torn(lock: Path) -> bool:
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from voluptuous import Invalid

    # A merge conflict is the user's to settle.
    if not lock.exists() or b"<<<<<<<" in lock.read_bytes():
        return False
    try:
        COMPILED_LOCKFILE_SCHEMA(read_yaml(lock, lock.name).data)
    except (UsageError, Invalid):
        return True
    return False


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def _claims(workspace: Workspace) -> Path:
    return workspace.root / ".dvc" / "tmp" / "rwlock"


def _kept(workspace: Workspace) -> Path:
    return workspace.state / "dvc.lock.whole"


if __name__ == "__main__":
    mend_dvc_state(Workspace(Path(sys.argv[1])))
