"""Real programs beside a test: waiting for them, git, and a Prefect server."""

import socket
import subprocess
import time

import httpx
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


@pytest.fixture
def prefect_server(space, tmp_path):
    """The address of a server that runs no schedule."""
    port = free_port()
    options = ("--host", "127.0.0.1", "--port", port, "--no-ui", "--no-services")
    server = space.start(
        "prefect", "server", "start", *options, PREFECT_HOME=str(tmp_path / "prefect")
    )
    address = f"http://127.0.0.1:{port}/api"

    def healthy():
        try:
            return httpx.get(f"{address}/health").is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(healthy)
        yield address
    finally:
        for process in (*psutil.Process(server.pid).children(recursive=True), server):
            process.kill()
        server.communicate()
