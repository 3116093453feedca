import socket

from streamlit.testing.v1 import AppTest

from marksheet.dashboard.server import streamlit_command


def page(space):
    app = AppTest.from_file(str(space.root / "dashboard" / "app.py"), default_timeout=120).run()
    assert not app.exception
    return app


def test_an_empty_store_says_what_to_do(space):
    assert "marksheet run" in page(space).info[0].value


def test_the_latest_scores_and_verdict_are_shown(nights, space):
    nights.night(range(40))
    nights.night(range(70))
    app = page(space)
    assert "m regressed" in app.error[0].value
    assert app.dataframe[0].value.iloc[0].tolist()[:2] == ["arc_easy", "65.0"]


def test_a_failed_run_shows_its_cause_as_text(nights, space):
    nights.models = {"m": {"id": "./![x](y)"}}
    nights.night()
    assert '"./![x](y)"' in page(space).text[0].value


def test_it_listens_on_loopback_and_a_taken_port_is_a_usage_error(space):
    command = streamlit_command(space.workspace, "127.0.0.1", None, browser=False)
    assert "--server.address=127.0.0.1" in command
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = space.cli("dashboard", "--port", taken.getsockname()[1])
    assert (ended.code, "Choose another --port" in ended.err) == (2, True)
