"""The product as a learner gets it: `coda-mini lab` from a checkout, a wheel and a git URL."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from coda_mini.workshop import course_copy, notebook_io, stubs
from tests.sample_course import edit

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
ADDRESS = r"http://\S+:\d+/\S*token=\w+(?=\s)"
LESSON = "02_scale_commutation.ipynb"
CANDIDATE = """
import coda_mini as coda
from coda_mini import Col, Row, RowSum, Tile


@coda.epilogue
def mix(acc, gate: Tile, residual: Tile, gamma: Col) -> tuple[Tile, Tile, RowSum]:
    x = residual + coda.sigmoid(gate) * (acc - residual)
    return x, x * gamma, x * x


@coda.epilogue
def scale(acc, sumsq: Row, width: coda.Scalar) -> Tile:
    return acc * coda.rsqrt(sumsq / width + 1e-6)


def candidate(a, w_out, gate, residual, gamma, w_up):
    x, h, sumsq = coda.gemm(a, w_out, mix, gate=gate, residual=residual, gamma=gamma)
    return x, coda.gemm(h, w_up, scale, sumsq=sumsq, width=len(gamma))
"""


def listening(server):
    return {each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == psutil.CONN_LISTEN}


@contextmanager
def lab(command, cwd, **variables):
    """Run `coda-mini lab`, and yield the address that it prints."""
    home = cwd.parent / "jupyter"
    environment = os.environ | {"JUPYTER_RUNTIME_DIR": str(home), "JUPYTER_CONFIG_DIR": str(home)} | variables
    log = cwd.parent / "lab.log"
    with (
        log.open("w") as file,
        subprocess.Popen([*command, "--no-browser"], cwd=cwd, env=environment, stdout=file, stderr=file) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(ADDRESS, log.read_text())) or not listening(server):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            assert listening(server) == {"127.0.0.1"}
            yield address[0]
        finally:
            server.terminate()


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return json.load(response)


def test_lab_serves_a_copy_behind_a_token_and_opens_on_the_first_lesson(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "tornado.py").write_text("raise SystemExit('a file of the learner\\'s was imported')")
    (tmp_path / "jupyter").mkdir()
    (tmp_path / "jupyter" / "jupyter_server_config.py").write_text("c.ServerApp.ip = '127.0.0.2'")
    with lab([sys.executable, "-m", "coda_mini", "lab", "my course"], tmp_path / "empty") as address:
        server, token = address.split("/lab/")[0], address.split("token=")[1]
        assert f"/lab/tree/{course_copy.FIRST_LESSON}?" in address
        assert fetch(f"{server}/api/contents/{course_copy.FIRST_LESSON}?token={token}")["type"] == "notebook"
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(f"{server}/api/contents/{course_copy.FIRST_LESSON}")
    assert (tmp_path / "empty" / "my course" / course_copy.FIRST_LESSON).is_file()


@pytest.fixture
def source(tmp_path):
    """The files that a release is built from, with the exercises as they are committed."""
    folder = tmp_path / "source tree"
    for part in ("coda_mini", "lessons", "solutions", "docs"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for path in folder.glob("solutions/*.ipynb"):
        stubs.regenerate(path, folder / "exercises" / path.name)
    return folder


class Learner:
    """Has the package in a folder of its own, over this environment's dependencies, and works in an empty one."""

    def __init__(self, home):
        self.site, self.folder = home / "site packages", home / "empty"
        self.course = self.folder / course_copy.DEFAULT_FOLDER
        self.program = [sys.executable, self.site / "bin" / "coda-mini"]
        self.variables = {"PYTHONPATH": str(self.site), "XDG_CACHE_HOME": str(home / "cache")}
        self.folder.mkdir()

    def install(self, requirement):
        subprocess.run([*PIP, "install", *OFFLINE, "--upgrade", "--target", self.site, requirement], check=True)

    def install_wheel_of(self, source):
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", source / "dist", source], check=True)
        self.install(*source.glob("dist/*.whl"))

    def open_the_course(self):
        with lab([*self.program, "lab"], self.folder, **self.variables):
            return (self.folder.parent / "lab.log").read_text()

    def run(self, *command):
        done = subprocess.run(command, cwd=self.course, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def learner(tmp_path):
    return Learner(tmp_path)


@pytest.mark.slow
def test_a_wheel_gives_the_whole_product_away_from_the_checkout(source, learner):
    learner.install_wheel_of(source)
    learner.open_the_course()
    assert [name for name in course_copy.originals() if not (learner.course / name).is_file()] == []
    assert (learner.site / "coda_mini/workshop/deck/coda-mini-slides/static/slides.js").is_file()
    assert learner.run(sys.executable, "-c", "import coda_mini as c; print(c.__file__)").startswith(str(learner.site))
    learner.run(sys.executable, "-m", "pytest", "--nbval-lax", "--nbval-current-env", course_copy.FIRST_LESSON)
    assert json.loads(learner.run(*learner.program, "bench", "--recorded", "--json"))[0]["ms"]["coda"] > 0

    shutil.copy(learner.course / "solutions" / LESSON, learner.course / "exercises")
    assert re.search(r"Score: ([1-9]\d*) of \1 points", learner.run(*learner.program, "grade", "--lesson", "02"))

    (learner.course / "mine.py").write_text(CANDIDATE)
    assert json.loads(learner.run(*learner.program, "verify", "gated-residual", "mine.py", "--json"))["accepted"]


@pytest.mark.slow
def test_an_upgrade_from_a_git_url_keeps_answers_and_renews_the_rest(source, learner):
    learner.install_wheel_of(source)
    learner.open_the_course()
    answered = learner.course / "exercises" / LESSON
    exercise = stubs.exercises_in(notebook_io.read(answered))[0]
    edit(answered, exercise.answer["source"], "my_answer = 1")
    work = answered.read_bytes()

    changed = [*source.glob("solutions/0[23]_*.ipynb"), source / course_copy.FIRST_LESSON]
    for path in changed:
        title = notebook_io.read(path)["cells"][0]["source"]
        edit(path, title, f"{title} Now longer.")
        if path.parent.name == "solutions":
            stubs.regenerate(path, source / "exercises" / path.name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=no"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Release"]):
        subprocess.run([*git, *step], check=True)
    learner.install(f"git+{source.as_uri()}")

    assert re.findall(r"Kept your (\S+)\. ", learner.open_the_course()) == [f"exercises/{LESSON}"]
    assert answered.read_bytes() == work
    for path in (*changed, *source.glob("exercises/03_*.ipynb")):
        assert (learner.course / path.relative_to(source)).read_bytes() == path.read_bytes()
    learner.run(*learner.program, "reset", exercise.id)
    assert "my_answer" not in answered.read_text()
