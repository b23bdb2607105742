"""The steps of docs/instructor/workshops.md, on a real hub on loopback.

It makes two system accounts and removes them, so its name keeps it out of every run that does not ask for it:

    sudo .venv/bin/pytest tests/workshop/try_real_hub.py

It tests the install in /opt/coda, or in the folder that $CODA_MINI_HUB names.
"""

import csv
import os
import pwd
import secrets
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import sync_playwright

from tools.browser import NOTEBOOK, find_chromium

COMMAND = Path(os.environ.get("CODA_MINI_HUB", "/opt/coda")) / "bin/coda-mini"
LESSON = "02_scale_commutation.ipynb"


def coda_mini(*arguments, status=0):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture
def passwords(tmp_path):
    names = [f"coda-test-{secrets.token_hex(3)}" for _ in range(2)]
    homes = []
    try:
        printed = coda_mini("hub", "add", *names)
        homes = [Path(pwd.getpwnam(name).pw_dir) for name in names]
        yield dict(line.split() for line in printed.splitlines())
    finally:
        made = [account.pw_name for account in pwd.getpwall() if account.pw_name in names]
        if made:
            coda_mini("hub", "remove", "--yes", "--state", tmp_path / "state", *made)
    assert not any(home.exists() for home in homes)
    assert not set(names) & {account.pw_name for account in pwd.getpwall()}


@contextmanager
def serving(folder):
    public, private, proxy = free_ports(3)
    command = [COMMAND, "hub", "start", "--state", folder / "state", f"--port={public}"]
    command += [f"--JupyterHub.hub_port={private}", f"--ConfigurableHTTPProxy.api_url=http://127.0.0.1:{proxy}"]
    command += ["--Spawner.cmd=jupyterhub-singleuser", "--Spawner.cmd=--LabApp.expose_app_in_browser=True"]
    log = folder / "hub.log"
    with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=file) as hub:
        try:
            deadline = time.monotonic() + 120
            while "JupyterHub is now running" not in log.read_text():
                assert hub.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{public}", hub
        finally:
            children = hub.children(recursive=True) if hub.poll() is None else []
            hub.terminate()
            _, left = psutil.wait_procs([hub, *children], timeout=30)
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def log_in(browser, url, name, password):
    page = browser.new_context().new_page()
    page.set_default_timeout(120_000)
    page.goto(url)
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    page.click("#login_submit")
    return page


def run_cell(page, code):
    page.wait_for_function(f"window.jupyterapp && {NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")
    return page.evaluate(
        f"""async code => {{
            const cells = {NOTEBOOK}.content;
            cells.model.sharedModel.insertCell(0, {{cell_type: "code", source: code}});
            cells.activeCellIndex = 0;
            await window.jupyterapp.commands.execute("notebook:run-cell");
            const outputs = cells.model.cells.get(0).toJSON().outputs;
            return outputs.map(output => output.text ?? output.ename).join("");
        }}""",
        code,
    )


def test_two_learners_work_apart_and_are_graded(passwords, tmp_path):
    first, second = passwords
    work = {name: Path(pwd.getpwnam(name).pw_dir, "coda-course/exercises", LESSON) for name in passwords}
    with serving(tmp_path) as (url, hub), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        log_in(browser, url, first, "not-the-password").get_by_text("Invalid username or password").wait_for()
        pages = {name: log_in(browser, url, name, password) for name, password in passwords.items()}
        for name, other in ((first, second), (second, first)):
            page = pages[name]
            kernel = "import getpass, torch, coda_mini as coda\nfrom coda_mini.epilogues import scale_rows\n"
            kernel += "a = torch.ones(16, 16).half()\nout = coda.gemm(a, a, scale_rows, rstd=torch.full((16,), 2.0))\n"
            assert run_cell(page, kernel + "print(getpass.getuser(), out[0, 0].item())") == f"{name} 32.0\n"
            assert run_cell(page, f"open({str(work[other])!r})") == "PermissionError"
            for owner in (name, other):
                answer = page.request.get(f"{url}/user/{owner}/files/exercises/{LESSON}")
                assert (answer.ok and "coda.check" in answer.text()) == (owner == name)
        sockets = [one for process in [hub, *hub.children(recursive=True)] for one in process.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}

        run_cell(pages[first], f"import shutil; shutil.copy('../solutions/{LESSON}', '../exercises')")
        run_cell(pages[second], f"import os; os.symlink({str(work[first])!r}, '../exercises/linked.ipynb')")

    answered = work[first].read_bytes()
    assert "password and work are kept" in coda_mini("hub", "add", first)
    assert f"{second}: left out 'linked.ipynb'" in coda_mini("hub", "collect", "--out", tmp_path / "work")
    assert (tmp_path / "work" / first / LESSON).read_bytes() == answered
    assert "not empty" in coda_mini("hub", "collect", "--out", tmp_path / "work", status=1)
    coda_mini("grade", tmp_path / "work", "--lesson", "02", "--out", tmp_path / "results")
    with (tmp_path / "results/grades.csv").open(encoding="utf-8-sig") as file:
        grades = {(row["student"], row["status"]) for row in csv.DictReader(file) if row["student"] in passwords}
    assert grades == {(first, "passed"), (second, "unattempted")}
