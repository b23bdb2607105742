"""Each command that writes, as a process of its own: stopped in mid-write, short of disk, and run twice at once."""

import json
import resource
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from coda_mini.cli import app
from coda_mini.course.blanks import has_blank
from coda_mini.files import DRAFTS
from coda_mini.workshop import course_copy, folder_lock, notebook_io
from tests.judge.grading.classroom import FILE, hand_in
from tests.mishaps import full_disk

# Each writes under out/, and the number is of the write that goes wrong.
COMMANDS = {
    "reset": (["reset", "zero-point", "--course", "out"], 2),
    "export": (["export", "--out", "out"], 5),
    "handout": (["handout", "--out", "out"], 5),
    "grade": (["grade", "in", "--out", "out"], 4),
    "chart": (["bench", "--recorded", "--suite", "block", "--chart", "out/chart.png"], 1),
}
quick_or_slow = [pytest.param(name, marks=[pytest.mark.slow] * (name != "reset")) for name in COMMANDS]
SIGNALLED = """
import itertools, os, sys
from coda_mini.cli import app
number, fatal, writes = int(sys.argv[1]), int(sys.argv[2]), itertools.count(1)
os.fsync = lambda _: next(writes) == fatal and os.kill(os.getpid(), number)
app(sys.argv[3:])
"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """A learner's answers, and a class that needs no kernel."""
    answers = (course_copy.SOURCE / "solutions" / FILE).read_bytes()
    hand_in(tmp_path, {f"in/ana/{FILE}": b"", f"in/bob/{FILE}": b"{", "answers.ipynb": answers})
    monkeypatch.chdir(tmp_path)


def prepare(tmp_path, name):
    if name == "reset":
        hand_in(tmp_path, {f"out/exercises/{FILE}": (tmp_path / "answers.ipynb").read_bytes()})
    return files(tmp_path)


def files(tmp_path):
    return {path: path.read_bytes() for path in tmp_path.glob("out/**/[!.]*") if path.is_file()}


def start(*arguments, **options):
    line = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def assert_whole_and_resumable(tmp_path, name, before):
    between = files(tmp_path)
    result = CliRunner().invoke(app, COMMANDS[name][0], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    after = files(tmp_path)
    assert [path for path, content in between.items() if content not in (before.get(path), after[path])] == []
    assert set(before.values()) <= set(after.values())  # the learner's answers, in a backup


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("name", quick_or_slow)
def test_a_signal_in_mid_write(tmp_path, name, number):
    before, (arguments, write) = prepare(tmp_path, name), COMMANDS[name]
    process = start("-c", SIGNALLED, int(number), write, *arguments)
    said = process.communicate(timeout=300)[0]
    if number == signal.SIGKILL:
        assert process.returncode == -number and list(tmp_path.rglob(DRAFTS))
    else:
        assert process.returncode == 130 and "Interrupted. " in said and "Traceback" not in said
        assert not list(tmp_path.rglob(DRAFTS))
    assert_whole_and_resumable(tmp_path, name, before)
    # The chart's folder is the user's own, where nothing is cleared.
    assert name == "chart" or not list(tmp_path.rglob(DRAFTS))


@pytest.mark.parametrize("name", quick_or_slow)
def test_a_disk_that_fills(tmp_path, name):
    before, (arguments, write) = prepare(tmp_path, name), COMMANDS[name]
    with full_disk(after=write - 1):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    last = result.output.splitlines()[-1]
    assert result.exit_code == 1 and "out/" in last and "No space left on device" in last
    assert not list(tmp_path.rglob(DRAFTS))
    assert_whole_and_resumable(tmp_path, name, before)


def test_a_write_that_the_system_cuts_short(tmp_path):
    before = prepare(tmp_path, "reset")
    cap = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # noqa: E731
    said = start("-B", "-m", "coda_mini", *COMMANDS["reset"][0], preexec_fn=cap).communicate(timeout=300)[0]
    assert said.endswith(".ipynb: File too large.\n") and files(tmp_path) == before


@pytest.mark.parametrize("name", quick_or_slow[:4])
def test_two_at_once_take_turns(tmp_path, name):
    before, first = prepare(tmp_path, name), COMMANDS[name][0]
    second = [{"zero-point": "dequantise-late"}.get(word, word) for word in first]
    with folder_lock.sole_use_of(tmp_path / "out"):
        processes = [start("-m", "coda_mini", *arguments) for arguments in (first, second)]
        for process in processes:
            assert any("Waiting for another run" in line for line in process.stdout)
        assert files(tmp_path) == before
    said = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], said
    if name == "reset":
        cells = notebook_io.read(tmp_path / "out/exercises" / FILE)["cells"]
        assert sum(has_blank(cell["source"]) for cell in cells if cell["cell_type"] == "code") == 2
    if name == "grade":
        assert len(json.loads((tmp_path / "out/results.json").read_text())["students"]) == 2
