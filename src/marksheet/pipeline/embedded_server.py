"""The Prefect server that a run starts for itself when the user has none."""

import atexit
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from marksheet.errors import MarksheetError
from marksheet.pipeline.dvc_state import mending_command
from marksheet.pipeline.processes.trees import ended_if_we_die
from marksheet.workspace import Workspace

# A first start creates the database, which can outlast Prefect's own limit of 20 seconds.
_STARTUP_SECONDS = 300
_MOST_STARTS = 3


@contextmanager
def embedded_server(workspace: Workspace) -> Iterator[None]:
    """Enter it before Prefect is imported."""
    home = workspace.state / "prefect"
    os.environ.setdefault("PREFECT_HOME", str(home))
    os.environ["PREFECT_SERVER_EPHEMERAL_ENABLED"] = "true"
    # Prefect stops the server only as Python exits, so the guard must stay until after that.
    guard = ExitStack()
    # It also ends the guard of a running `dvc`, and so takes over that one's work.
    guard.enter_context(ended_if_we_die(os.getpid(), then=mending_command(workspace)))
    atexit.register(guard.close)
    with sound_database(home):
        _start(workspace)
    try:
        yield
    finally:
        # Prefect would tell of stopping its server under the scorecard.
        logging.getLogger("prefect").setLevel(logging.ERROR)


@contextmanager
def sound_database(home: Path) -> Iterator[None]:
    """Around a server's start. A damaged or half-made database is dropped: it holds no result."""
    database, unfinished = home / "prefect.db", home / "unfinished"
    if unfinished.exists() or not database.exists() or _is_damaged(database):
        home.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        for path in (*home.glob("prefect.db*"), home / "memo_store.toml"):
            path.unlink(missing_ok=True)
    yield
    unfinished.unlink(missing_ok=True)


def _is_damaged(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]
    except sqlite3.OperationalError:  # locked, or the disk is full
        return False
    except sqlite3.DatabaseError:
        return True


def _start(workspace: Workspace) -> None:
    """In a thread, since Prefect starts a server that fails again and again, for ever."""
    from prefect.server.api.server import SubprocessASGIServer

    server, answered, tried = SubprocessASGIServer(), threading.Event(), set[int]()

    def start() -> None:
        with suppress(Exception):
            server.start(timeout=_STARTUP_SECONDS)
            answered.set()

    (starting := threading.Thread(target=start, daemon=True)).start()
    deadline = time.monotonic() + _STARTUP_SECONDS
    while starting.is_alive() and len(tried) <= _MOST_STARTS and time.monotonic() < deadline:
        starting.join(0.1)
        if process := server.server_process:
            tried.add(process.pid)
            # Prefect tries again only after exit code 3, and would sit out any other.
            if process.poll() not in (None, 3):
                break
    if not answered.is_set():
        raise MarksheetError(
            "Prefect's embedded server did not start. Check that the disk has room, and see the "
            f"end of {workspace.log}. Deleting {os.environ['PREFECT_HOME']} loses no result."
        )
