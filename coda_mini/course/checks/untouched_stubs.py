"""Tells a stub that was not attempted from a wrong answer in which the stub's `...` was left standing."""

import ast
import hashlib
import textwrap
from typing import Any

from coda_mini.course.checks.learner_code import functions_with_blanks, holds_ellipsis, is_learners
from coda_mini.course.checks.spec import Exercise
from coda_mini.course.checks.stub_digests import STUB_DIGESTS


def find_unfilled_stub(exercise: Exercise, answer: Any) -> str | None:
    """The name of the part of a failing answer that is still to be written, if there is one."""
    if holds_ellipsis(answer):
        return exercise.name
    stubs = None if is_learners(exercise.specification) else STUB_DIGESTS.get(exercise.id)
    for name, source in functions_with_blanks(answer):
        # Where the stub is not known, as for an instructor's own exercise, any `...` may be all of it.
        if stubs is None or digest(source) in stubs or _has_unassigned_blank(source) or _is_only_a_blank(source):
            return name
    return None


def digest(source: str) -> str:
    """Of a function's code alone: comments and layout are no attempt."""
    return hashlib.sha256(ast.unparse(ast.parse(textwrap.dedent(source))).encode()).hexdigest()[:8]


def _is_only_a_blank(source: str) -> bool:
    """Whether a function holds nothing but `...`, and perhaps a docstring."""
    body = getattr(ast.parse(textwrap.dedent(source)).body[0], "body", None)
    return isinstance(body, list) and all(
        isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant) for line in body
    )


def _has_unassigned_blank(source: str) -> bool:
    """Whether some variable is only ever given `...`."""
    blank: set[str] = set()
    filled: set[str] = set()
    for node in ast.walk(ast.parse(textwrap.dedent(source))):
        if isinstance(node, ast.Assign):
            names = {name.id for target in node.targets for name in ast.walk(target) if isinstance(name, ast.Name)}
            (blank if ast.unparse(node.value) == "..." else filled).update(names)
    return bool(blank - filled)
