"""Real programs beside a test: waiting for them, git, and a Prefect server."""

import socket
import subprocess
import time
from urllib.request import urlopen

import psutil
import pytest


def wait_for(find, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True
    ).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def answers(url):
    try:
        urlopen(url, timeout=60).close()
    except OSError:
        return False
    return True


@pytest.fixture
def prefect_server(space, tmp_path):
    """The address of a server that runs no schedule."""
    port = free_port()
    options = ("--host", "127.0.0.1", "--port", port, "--no-ui", "--no-services")
    server = space.start(
        "prefect", "server", "start", *options, PREFECT_HOME=str(tmp_path / "prefect")
    )
    address = f"http://127.0.0.1:{port}/api"

    try:
        wait_for(lambda: answers(f"{address}/health"))
        yield address
    finally:
        for process in (*psutil.Process(server.pid).children(recursive=True), server):
            process.kill()
        server.communicate()
