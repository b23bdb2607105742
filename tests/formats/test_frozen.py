"""What users have stored must open whole in every later release.

Each numbered folder holds files as that format wrote them. They are never edited: a new format gets a new folder.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch

from coda_mini.course.blanks import has_blank
from coda_mini.course.checks import catalog, progress
from coda_mini.judge.grading import command
from coda_mini.judge.grading.cache import Cache
from coda_mini.measure import records, tuning
from coda_mini.workshop import notebook_io, stubs
from coda_mini.workshop.reset import reset_exercise
from tests.judge.grading.classroom import FILE, POINTS, hand_in, rows
from tests.measure.simulated_gpu import made_up_record

ONE = Path(__file__).with_name("1")


def stored(name):
    return json.loads((ONE / name).read_bytes())


def keys(value, path=""):
    if isinstance(value, dict):
        return {found for key, part in value.items() for found in {f"{path}.{key}", *keys(part, f"{path}.{key}")}}
    return {found for part in value for found in keys(part, path)} if isinstance(value, list) else set()


def test_an_exercise_keeps_its_id_its_lesson_and_the_name_that_answers_it():
    frozen = set(Path(__file__).with_name("exercise-ids.txt").read_text().splitlines())
    present = {f"{one.id} {one.lesson} {one.name}" for one in catalog().values()}
    assert frozen - present == set(), "Learners' notebooks, progress and grades depend on these."
    assert present - frozen == set(), "Add these lines to exercise-ids.txt."


def test_an_untouched_notebook_is_still_told_from_an_answered_one():
    assert stubs.is_untouched(notebook_io.read(ONE / "untouched.ipynb.json"))
    assert not stubs.is_untouched(notebook_io.read(ONE / "answered.ipynb.json"))


def test_an_answered_notebook_gets_the_same_grades_into_its_old_results(tmp_path):
    out = shutil.copytree(ONE / "results", tmp_path / "out")
    hand_in(tmp_path / "in", {f"ana/{FILE}": (ONE / "answered.ipynb.json").read_bytes()})
    assert command.run([tmp_path / "in"], out=out)
    assert rows(out / "grades.csv") == rows(ONE / "results/grades.csv")
    assert keys(json.loads((out / "results.json").read_bytes())) >= keys(stored("results/results.json"))


def test_an_answered_notebook_keeps_its_other_answers_through_a_reset(tmp_path):
    hand_in(tmp_path, {f"exercises/{FILE}": (ONE / "answered.ipynb.json").read_bytes()})
    path, _ = reset_exercise("dequantise-late", tmp_path)
    old, new = (notebook_io.read(one)["cells"] for one in (ONE / "answered.ipynb.json", path))
    [changed] = [now for then, now in zip(old, new, strict=True) if then["source"] != now["source"]]
    assert "def dequantise" in changed["source"] and has_blank(changed["source"])


@pytest.mark.parametrize("later", [{"nbformat": 5}, {"metadata": {"coda_mini": {"format": 2}}}])
def test_a_notebook_of_a_later_format_is_refused_and_kept(tmp_path, later):
    content = json.dumps(stored("answered.ipynb.json") | later).encode()
    hand_in(tmp_path, {f"exercises/{FILE}": content})
    with pytest.raises(notebook_io.NotebookError, match="Upgrade"):
        reset_exercise("dequantise-late", tmp_path)
    assert (tmp_path / "exercises" / FILE).read_bytes() == content


def test_the_graders_cache():
    outcomes = Cache(ONE, None).read("graded", list(POINTS))
    assert {id: dataclasses.asdict(one) for id, one in outcomes.items()} == stored("graded.json")["outcomes"]


def test_progress(monkeypatch):
    monkeypatch.setenv("CODA_MINI_PROGRESS", str(ONE / "progress.json"))
    assert progress.read_progress() == {"which-can-wait": "passed", "dequantise-late": "wrong"}


def test_timings(tmp_path):
    path, entries = shutil.copy(ONE / "timings.json", tmp_path / "timings.json"), stored("timings.json")["records"]
    records.merge([made_up_record("sweep", "new")], path)
    *old, _ = records.load(path)
    assert [{name: getattr(record, name) for name in entries[0]} for record in old] == entries


def test_a_tuned_configuration():
    config = tuning._remembered(ONE / "tuned.json", torch.ones(64, 64), torch.ones(64, 64))
    assert config._asdict().items() >= stored("tuned.json")["config"].items()
