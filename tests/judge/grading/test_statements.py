import pytest

from coda_mini.judge.grading.statements import needed_for, split


@pytest.mark.parametrize(
    ("source", "defined"),
    [
        ("@triton.jit\ndef kernel(x):\n    y = x", ["kernel"]),
        ("import a.b, c as d; from e import f", ["a", "d", "f"]),
        ("a, (b, *c) = [n for n in things]", ["a", "b", "c"]),
        ("try:\n    answer: int = 1\nexcept OSError:\n    class Other: ...", ["Other", "answer"]),
        ("answer['key'] = 1\nothers.add(2)\nkernel.warmup()", ["answer", "others"]),
        ("%pip install x\n!ls\n%time answer = 3 % 2\nanswer?", ["answer"]),
        ("%%capture\nanswer = 1", ["answer"]),
        ("%%bash\nanswer=1", []),
        ("  answer = 1", ["answer"]),
        ("def answer(x:\n    y = 1", ["answer"]),
        ("answer = '\0", ["answer"]),
        ("answer = '\ud800'", ["answer"]),
        ("answer = " + "(" * 5000, ["answer"]),
        ("answer = 1" + " + 1" * 20_000, ["answer"]),
    ],
    ids=range(14),
)
def test_the_names_that_a_cell_defines(source, defined):
    assert sorted(name for statement in split([(1, source)]) for name in statement.defines) == defined


def test_a_statement_keeps_its_decorator_and_its_text():
    function = '@first\n@second\ndef f():\n    return """\n%not magic\n"""'
    assert [one.source for one in split([(1, f"x = 1; y = 2\n\n{function}\nf()")])] == ["x = 1; y = 2", function, "f()"]


def test_an_answer_needs_the_globals_that_it_reaches_and_not_the_namesakes_of_its_locals():
    cells = ["x = 1", "def answer(x):\n    return helper(x)", "TILE = 4", "helper = lambda x: x * TILE", "answer(x)"]
    assert [one.cell for one in needed_for("answer", split(enumerate(cells, start=1)))] == [2, 3, 4]
