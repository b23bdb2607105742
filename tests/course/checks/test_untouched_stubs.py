import ast
import re

import pytest

from coda_mini.course.blanks import has_blank
from coda_mini.course.checks import catalog, evaluate
from coda_mini.course.checks.stub_digests import STUB_DIGESTS
from coda_mini.course.checks.untouched_stubs import digest
from coda_mini.workshop.stubs import stub
from tests.course.exercises.solution_code import answer_from, solution

TO_MEND = [id for id, exercise in catalog().items() if "Delete this line" in solution(exercise)]


def verdict_of(id, old, new):
    exercise = catalog()[id]
    source, count = re.subn(old, new, stub(solution(exercise)))
    assert count
    return evaluate(exercise, answer_from(exercise, source), 0)


def test_the_digests_are_those_of_todays_stubs():
    for id, digests in STUB_DIGESTS.items():
        for node in ast.parse(stub(solution(catalog()[id]))).body:
            if isinstance(node, ast.FunctionDef) and has_blank(source := ast.unparse(node)):
                assert digest(source) in digests, f"Add {digest(source)!r} to {id} in stub_digests.py."


@pytest.mark.parametrize(
    ("id", "old", "new", "outcome"),
    [
        ("eager-bytes", "# YOUR CODE HERE", "\n    return 9 * M * N + N", "counted_numbers"),
        ("eager-bytes", r"\.\.\.", "return 9 * M * N + N\n    ...", "counted_numbers"),
        ("eager-bytes", "# YOUR CODE HERE", "# I shall come back to this", "unattempted"),
        ("dequantise-late", r"\[:, None\]", "", "both_on_columns"),
        ("softmax-saving", r"eager = \.\.\.", "eager = 1", "unattempted"),
    ],
)
def test_an_answer_written_around_the_blank_is_checked(id, old, new, outcome):
    verdict = verdict_of(id, old, new)
    assert (verdict.cause or verdict.status) == outcome, str(verdict)


@pytest.mark.slow
@pytest.mark.parametrize("id", TO_MEND)
def test_a_kernel_to_mend_gets_its_own_hint_and_not_its_solution(id):
    verdict = verdict_of(id, r"\.\.\.  # Delete this line.*", "")
    assert verdict.status == "wrong" and verdict.hint and "With that change" not in verdict.hint, str(verdict)
