"""Driving a notebook in real JupyterLab under Chromium, for screenshots and for tests."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, Playwright, sync_playwright

from coda_mini.files import write_atomically

START_SECONDS = 120
RUN_SECONDS = 600
NOTEBOOK = "window.jupyterapp.shell.currentWidget"
SCROLLER = ".jp-NotebookPanel .jp-WindowedPanel-outer"


def find_chromium() -> str | None:
    """The browser that $CHROMIUM names, or else one on PATH."""
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def launch_chromium(playwright: Playwright) -> Browser:
    chromium = find_chromium()
    if chromium is None:
        raise RuntimeError("Chromium is not on PATH. Install it, or set CHROMIUM to the browser's path.")
    return playwright.chromium.launch(executable_path=chromium)


@contextmanager
def serve(command: list[str], root: Path, home: Path, dark: bool = False) -> Iterator[dict[str, str]]:
    """Run a command that becomes JupyterLab, with its settings under `home`. Yields the server's `url` and `token`."""
    settings = {
        "apputils-extension/themes": {"theme": "JupyterLab Dark" if dark else "JupyterLab Light"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},  # draw the cells that are off the screen too
    }
    for plugin, values in settings.items():
        write_atomically(home / f"settings/@jupyterlab/{plugin}.jupyterlab-settings", json.dumps(values))
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
    }
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    log = home / "server.log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=root, env=environment, stdout=file, stderr=file) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while "is running at" not in log.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())
        finally:
            server.terminate()


@contextmanager
def open_notebook(path: Path, *, dark: bool = False) -> Iterator[Page]:
    """Open a notebook with its kernel ready. It is a copy, so nothing done in the browser changes `path`."""
    with tempfile.TemporaryDirectory() as scratch:
        root, home = Path(scratch, "course"), Path(scratch, "home")
        write_atomically(root / "notebooks" / path.name, path.read_bytes())
        for picture in path.parent.parent.glob("docs/**/*.[ps][nv]g"):
            write_atomically(root / picture.relative_to(path.parent.parent), picture.read_bytes())
        with serve(lab_command(root), root, home, dark) as server, sync_playwright() as playwright:
            page = launch_chromium(playwright).new_page(viewport={"width": 1280, "height": 1400})
            visit(page, server, f"doc/tree/notebooks/{path.name}")
            page.evaluate("window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")
            yield page


def lab_command(root: Path) -> list[str]:
    """The command for the course's JupyterLab on `root`, on any free port, with its application open to scripts."""
    extra = ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    start = f"lab.launch(Path(sys.argv[1]), '', port=None, browser=False, extra={extra})"
    imports = "import sys; from pathlib import Path; from coda_mini.workshop import lab"
    return [sys.executable, "-P", "-c", f"{imports}; {start}", str(root)]


def visit(page: Page, server: dict[str, str], address: str) -> None:
    """Go to a notebook, at an address such as lab/tree/lessons/talk.ipynb, and wait for its kernel."""
    page.set_default_timeout(START_SECONDS * 1000)
    page.goto(f"{server['url']}{address}?token={server['token']}")
    wait_for_kernel(page)


def wait_for_kernel(page: Page) -> None:
    page.wait_for_function(f"window.jupyterapp && {NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")
    page.locator("#jupyterlab-splash").wait_for(state="detached")


def run_all(page: Page) -> list[str]:
    """Run every cell, as the menu does, and return the errors of cells that are not tagged `raises-exception`."""
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells').finally(() => window.ran = true)")
    page.wait_for_function("window.ran", timeout=RUN_SECONDS * 1000)
    page.wait_for_function("!document.body.innerText.includes('Loading widget...')")
    return [
        f"{output['ename']}: {output['evalue']}"
        for cell in page.evaluate(f"{NOTEBOOK}.content.model.toJSON().cells")
        if "raises-exception" not in cell["metadata"].get("tags", [])
        for output in cell.get("outputs", [])
        if output["output_type"] == "error"
    ]


def screenshots(page: Page, folder: Path, stem: str) -> list[Path]:
    """Save the notebook a screen at a time, each overlapping the last a little."""
    for old in folder.glob(f"{stem}-[0-9][0-9].png"):
        old.unlink()
    scroller = page.locator(SCROLLER)
    step = scroller.evaluate("node => node.clientHeight") - 80
    end = page.locator(".jp-Cell").last.evaluate("node => node.offsetTop + node.offsetHeight")
    paths = []
    for number, top in enumerate(range(0, end, step), start=1):
        scroller.evaluate("(node, top) => node.scrollTop = top", top)
        page.wait_for_timeout(300)  # editors draw their text once they are in view
        paths.append(folder / f"{stem}-{number:02}.png")
        scroller.screenshot(path=paths[-1])
    return paths
