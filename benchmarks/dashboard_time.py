"""Times each page of the dashboard in headless Chromium, and takes its server's peak memory.

python -m benchmarks.dashboard_time WORKSPACE [VIEW ...]

Make the workspace with large_store.py. Each view gets a new server, which is shown the page once
with no store: that loads the code, and leaves nothing of the store in memory. The clock then runs
from opening the view's URL until its last chart and list stand. Linux only.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from marksheet.dashboard.server import streamlit_command
from marksheet.scaffold import create_workspace
from marksheet.settings import read_params
from marksheet.workspace import Workspace
from tests.dashboard.pages import CHROMIUM_FLAGS
from tests.processes import answers, free_port, wait_for

VIEWS = (
    *("/", "/regressions", "/trends", "/analysis", "/items", "/published", "/runs"),
    *("/?weights=knowledge:2", "/regressions?base=MODEL", "/analysis?topic=labels"),
    "/items?search=the",
)
DRAWN = """() => {
    const all = (query) => [...document.querySelectorAll(query)];
    return all('[data-test-script-state=notRunning]').length && all('[class^=ms-]').length
        && !all('[data-testid=stSkeleton], [data-stale=true]').length
        && all('[data-testid=stVegaLiteChart]').every((chart) => chart.querySelector('svg.marks'))
        && all('[data-testid=stDataFrame]').every((list) => list.querySelector('canvas'));
}"""


@contextmanager
def served(source: Path):
    """A server on a workspace that has the settings of `source`, and no store yet."""
    with tempfile.TemporaryDirectory() as folder:
        workspace, port = Workspace(Path(folder)), free_port()
        create_workspace(workspace.root)
        shutil.copy(source / "params.yaml", workspace.params)
        command = streamlit_command(workspace, "127.0.0.1", port, browser=False)
        server = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}/_stcore/health"))
            yield f"http://127.0.0.1:{port}", workspace, psutil.Process(server.pid)
        finally:
            server.kill()
            server.wait()


def lend_store(store: Path, workspace: Workspace) -> None:
    """With a copy of its cache, so that no view is quicker for having been timed before."""
    workspace.store.mkdir()
    for path in store.iterdir():
        if path.name == "cache":
            shutil.copytree(path, workspace.store / path.name)
        else:
            (workspace.store / path.name).symlink_to(path)


def draw(page, url: str, server: psutil.Process) -> tuple[float, float]:
    """Seconds on the clock, and on the server's processor."""
    start, used = time.perf_counter(), sum(server.cpu_times()[:2])
    page.goto(url, wait_until="commit")
    page.wait_for_function(DRAWN, polling=25, timeout=300_000)
    seconds = time.perf_counter() - start, sum(server.cpu_times()[:2]) - used
    if page.locator("[data-testid=stException]").count():
        raise SystemExit(f"{url} crashed.")
    return seconds


def peak_megabytes(server: psutil.Process) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("views", nargs="*", default=VIEWS)
    options = parser.parse_args()
    source = options.workspace.resolve()
    model = next(iter(read_params(source / "params.yaml").settings.models))
    views = [view.replace("MODEL", model) for view in options.views]
    print("| view | no store, new server | first | of that, server | again | memory, MB |")
    print("| --- | --- | --- | --- | --- | --- |")
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        for view in views:
            with served(source) as (address, workspace, server), browser.new_page() as page:
                empty, _ = draw(page, address + view.partition("?")[0], server)
                page.goto("about:blank")
                lend_store(source / "store", workspace)
                first, busy = draw(page, address + view, server)
                if page.get_by_text("Check the link").count():
                    raise SystemExit(f"This workspace has no view {view}.")
                again, _ = draw(page, address + view, server)
                seconds = " | ".join(f"{each:.2f}" for each in (empty, first, busy, again))
                print(f"| `{view}` | {seconds} | {peak_megabytes(server):.0f} |", flush=True)
                if view == views[-1]:
                    for other in views:
                        draw(page, address + other, server)
                    print(f"\nOne server, after all of them: {peak_megabytes(server):.0f} MB")


if __name__ == "__main__":
    main()
