import pytest

from coda_mini.workshop import notebook_io, stubs
from tests.sample_course import NAME, cell, edit, notebook, write_course


@pytest.fixture
def paths(tmp_path):
    write_course(tmp_path)
    return tmp_path / "solutions" / NAME, tmp_path / "exercises" / NAME


def test_answers_become_blanks_and_the_reasoning_goes(paths):
    assert [each["source"] for each in notebook_io.read(paths[1])["cells"]] == [
        "# Größe: γ",
        "def double(x):\n    ...  # YOUR CODE HERE",
        'coda.check("doubling", double)',
        "size = ...",
        'coda.check("sizing", size)',
    ]


def test_a_stub_to_mend_does_not_mark_its_fault():
    solution = [
        "def f(x):",
        "    ### STUB: ...  # Delete this line.",
        "    ### BEGIN SOLUTION",
        "    return x + 1",
        "    ### STUB: return x - 1",
        "    ### END SOLUTION",
    ]
    assert stubs.stub("\n".join(solution)) == "def f(x):\n    ...  # Delete this line.\n    return x - 1"


def test_outputs_do_not_give_the_answer_away(paths):
    solved = notebook_io.read(paths[0])
    solved["cells"][-1].update(outputs=[{"output_type": "stream", "name": "stdout", "text": "42"}], execution_count=4)
    notebook_io.write(paths[0], solved)
    last = stubs.generate(paths[0])["cells"][-1]
    assert (last["outputs"], last["execution_count"]) == ([], None)


CHECK = cell('coda.check("x", x)', "check")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([cell("### BEGIN SOLUTION\nx = 1", "answer"), CHECK], "never closed"),
        ([cell("x = 1\n### END SOLUTION", "answer"), CHECK], "out of turn"),
        ([cell("x = 1", "answer"), CHECK], "with a `...` to fill in"),
        ([cell("### BEGIN SOLUTION\nx = 1\n### END SOLUTION", "answer")], "must be tagged `check`"),
        ([cell("### BEGIN SOLUTION\nx = 1\n### END SOLUTION")], "give away"),
    ],
)
def test_an_authors_slip_is_refused(paths, cells, message):
    notebook_io.write(paths[0], notebook(*cells))
    with pytest.raises(notebook_io.NotebookError, match=f"{NAME}.*{message}"):
        stubs.generate(paths[0])


def test_a_notebook_that_was_only_run_is_regenerated(paths):
    ran = notebook_io.read(paths[1])
    ran["cells"][1]["execution_count"] = 1
    notebook_io.write(paths[1], ran)
    edit(paths[0], "Größe", "Size")
    assert stubs.regenerate(*paths)
    assert notebook_io.read(paths[1])["cells"][0]["source"] == "# Size: γ"


@pytest.mark.parametrize(
    "change",
    [
        lambda path: edit(path, "size = ...", "size = 7"),
        lambda path: notebook_io.write(path, {**notebook_io.read(path), "metadata": {}}),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
    ],
    ids=["answered", "no metadata", "cut short"],
)
def test_what_may_hold_work_is_never_regenerated(paths, change):
    change(paths[1])
    before = paths[1].read_bytes()
    assert not stubs.regenerate(*paths)
    assert paths[1].read_bytes() == before
