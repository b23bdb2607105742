import json
import random
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import coda_mini as coda
from coda_mini.cli import app
from coda_mini.course.checks.check_cell import CheckFault
from coda_mini.course.checks.discovery import find_exercise
from coda_mini.judge.grading.handout import build
from coda_mini.judge.grading.results import GradingError
from coda_mini.workshop import course_copy, notebook_io
from tests.judge.grading.classroom import hand_in, rows
from tests.manual.pages import blocks
from tests.mishaps import damage, scramble
from tests.sample_course import cell, edit, notebook

CHECKS, IMPORTS, ANSWER, CHECK = blocks("exercises.md", "python", under="Set an exercise of your own")
SOLUTIONS, HANDOUT = Path("week3/week3.ipynb"), Path("handout/week3.ipynb")


@pytest.fixture(autouse=True)
def week3(tmp_path, monkeypatch):
    solved = notebook(cell(IMPORTS), cell(ANSWER, "answer"), cell(CHECK, "check"), cell("rsqrt, since", "solution"))
    solved["cells"][1]["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "rsqrt"}]
    hand_in(tmp_path, {"week3/checks.py": CHECKS.encode(), SOLUTIONS: solved})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")


def run(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_page_from_top_to_bottom():
    try_it, hand_out, grade = blocks("exercises.md", "sh", under="Set an exercise of your own")
    assert "Score: 5 of 5 points." in run(try_it)

    run(hand_out)
    assert list(Path("handout").glob("[!.]*")) == [HANDOUT]
    assert not re.search("rsqrt|vector_norm|SOLUTION", HANDOUT.read_text())

    for name, answer in {
        "ana": "return x / x.norm(dim=1)[:, None]",
        "bob": "return x / x.norm(dim=0)",
        "cy": "",
    }.items():
        path = hand_in(Path("submissions"), {f"{name}_week3.ipynb": HANDOUT.read_bytes()}) / f"{name}_week3.ipynb"
        edit(path, "...  # YOUR CODE HERE", answer or "...  # YOUR CODE HERE")
    run(grade)
    assert rows(Path("results/grades.csv"))[1:] == [
        ["ana", "unit-rows", "passed", "5", "5"],
        ["bob", "unit-rows", "wrong", "0", "5"],
        ["cy", "unit-rows", "unattempted", "0", "5"],
    ]
    assert "You have scaled the columns." in Path("results/feedback/bob.html").read_text(encoding="utf-8")


def test_with_checks_a_student_can_check_their_own_answer(monkeypatch, capsys):
    build([SOLUTIONS], Path("handout"), with_checks=True)
    with pytest.raises(GradingError, match="gives away the specifications"):
        build([SOLUTIONS], Path("handout"))
    edit(HANDOUT, "...  # YOUR CODE HERE", "return torch.nn.functional.normalize(x)")
    Path("script.py").write_text("\n".join(one["source"] for one in notebook_io.read(HANDOUT)["cells"]))
    monkeypatch.chdir("handout")
    runpy.run_path("../script.py")
    assert "unit-rows: passed, 5 points" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"unit-rows"', '"unit-row"', "neither the course nor checks.py"),
        (", unit_rows)", ", other)", "is answered by `unit_rows`"),
        ("import torch", "# begin solution\nkey = 1", "would show a solution"),
    ],
)
def test_a_faulty_assignment_writes_nothing(old, new, message):
    edit(SOLUTIONS, old, new)
    with pytest.raises(GradingError, match=message):
        build([SOLUTIONS], Path("handout"))
    assert not Path("handout").exists()


@pytest.mark.parametrize(
    "tags", [["Solution"], ["solutions"], [" solution"], ["soluton"], ["hide-solution"], "solution"]
)
def test_a_tag_that_is_nearly_solution_is_refused_by_name(tags):
    solved = notebook_io.read(SOLUTIONS)
    solved["cells"][3]["metadata"]["tags"] = tags
    notebook_io.write(SOLUTIONS, solved)
    with pytest.raises(notebook_io.NotebookError, match=rf"(?i)cell 4 .*{tags if isinstance(tags, str) else tags[0]}"):
        build([SOLUTIONS], Path("handout"))
    assert not Path("handout").exists()


def test_other_tools_tags_are_left_alone():
    solved = notebook_io.read(SOLUTIONS)
    solved["cells"][0]["metadata"]["tags"] = ["nbval-check-output", "high-resolution", "parameters"]
    notebook_io.write(SOLUTIONS, solved)
    assert build([SOLUTIONS], Path("handout")) == [HANDOUT]


def test_an_instructors_exercise_replaces_the_courses_of_the_same_id(capsys):
    own = CHECKS.replace("unit-rows", "dequantise-late")
    Path("checks.py").write_text(own)
    coda.check("dequantise-late", lambda x: x / x.norm(dim=1)[:, None])
    assert "dequantise-late: passed, 5 points" in capsys.readouterr().out

    Path("checks.py").write_text(own + "1 / 0")
    with pytest.raises(CheckFault, match=r"checks\.py, which failed to load \(ZeroDivisionError"):
        coda.check("dequantise-late", None)
    assert find_exercise("zero-point").name == "shifted"

    Path("checks.py").write_text("raise SystemExit('a script of the same name')")
    assert find_exercise("dequantise-late").name == "dequantise"


def test_a_handout_is_renewed_but_work_and_solutions_are_never_replaced():
    for _ in range(2):
        assert build([SOLUTIONS], Path("handout")) == [HANDOUT]
    edit(HANDOUT, "...  # YOUR CODE HERE", "return x")
    for out, message in (("handout", "may hold someone's work"), ("week3", "holds solutions")):
        with pytest.raises(GradingError, match=message):
            build([SOLUTIONS], Path(out))
    assert "return x" in HANDOUT.read_text() and "rsqrt" in SOLUTIONS.read_text()


def test_the_whole_course_has_every_exercise_and_no_solution():
    run("coda-mini handout --out handout")
    exercises = sorted(Path("handout/exercises").iterdir())
    assert [path.name for path in exercises] == sorted(
        path.name for path in course_copy.SOURCE.glob("solutions/*.ipynb")
    )
    assert Path("handout", course_copy.FIRST_LESSON).is_file() and not Path("handout/solutions").exists()
    assert not any("SOLUTION" in path.read_text(encoding="utf-8") for path in exercises)


def test_another_assignments_checks_are_not_replaced():
    hand_in(Path("handout"), {"checks.py": b"# week 2"})
    with pytest.raises(GradingError, match="may hold someone's work"):
        build([SOLUTIONS], Path("handout"), with_checks=True)
    assert Path("handout/checks.py").read_text() == "# week 2"


def test_random_damage_gives_a_handout_or_a_message():
    whole, rng, built = SOLUTIONS.read_bytes(), random.Random(0), []
    for turn in range(100):
        SOLUTIONS.write_bytes(damage(whole, rng) if turn % 2 else json.dumps(scramble(json.loads(whole), rng)).encode())
        try:
            built += build([SOLUTIONS], Path(f"handout{turn}"))
        except (GradingError, notebook_io.NotebookError) as error:
            assert str(SOLUTIONS) in str(error)
    assert 0 < len(built) < 100 and all(notebook_io.read(path)["cells"] for path in built)
