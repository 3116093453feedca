import socket

from marksheet.dashboard.server import streamlit_command


def test_it_listens_on_loopback_and_a_taken_port_is_a_usage_error(space):
    command = streamlit_command(space.workspace, "127.0.0.1", None, browser=False)
    assert "--server.address=127.0.0.1" in command
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = space.cli("dashboard", "--port", taken.getsockname()[1])
    assert (ended.code, "Choose another --port" in ended.err) == (2, True)
