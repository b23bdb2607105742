"""The code of the solutions' notebooks, to run as it is or with a change, without a Jupyter kernel."""

import ast
import functools
import itertools
import linecache

from coda_mini.workshop import notebook_io, stubs
from tests.notebooks.course import ROOT

_serial = itertools.count()


def run(source, namespace):
    """As a notebook runs a cell: the source stays where Triton and the checks can find it."""
    filename = f"<cell {next(_serial)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace


@functools.cache
def _notebook(lesson):
    return notebook_io.read(ROOT / "solutions" / f"{lesson}.ipynb")


@functools.cache
def _given(lesson):
    """The imports, functions and constants of the cells that a learner is given."""
    namespace = {"__name__": "__main__"}
    for cell in _notebook(lesson)["cells"]:
        if cell["cell_type"] == "code" and not {"answer", "solution"} & set(notebook_io.tags(cell)):
            for node in ast.parse(cell["source"]).body:
                is_constant = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in ("EPS", "inf")
                if isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef) or is_constant:
                    run(ast.unparse(node), namespace)
    return namespace


def solution(exercise):
    """The source of the exercise's answer cell."""
    return next(one for one in stubs.exercises_in(_notebook(exercise.lesson)) if one.id == exercise.id).answer["source"]


def answer_from(exercise, source):
    return run(source, dict(_given(exercise.lesson)))[exercise.name]


def changed_solution(exercise, old, new):
    source = solution(exercise)
    assert old in source, f"the solution of {exercise.id} no longer has {old!r}"
    return answer_from(exercise, source.replace(old, new))
