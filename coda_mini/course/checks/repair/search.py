"""Tries the edits, likeliest first, and puts the first that works into words."""

import ast
import contextlib
import io
import re
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from coda_mini.course.checks.answer_forms import Formula
from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.repair.edits import SLIPS, Edit, Editor, parents_in
from coda_mini.course.checks.repair.program import Definition, NotEditable, Program, read_formula, read_functions
from coda_mini.course.checks.repair.sorts import recording_sorts

SECONDS = 6.0  # of this thread's CPU time, so that a busy machine finds what an idle one does

Repair = Sequence[Edit]  # one edit, or the same edit in several places


class Slip(NamedTuple):
    cause: str
    hint: str


def find_slip(trials: Sequence[Trial], failed: Trial, message: str) -> Slip | None:
    """The small change that gives the right values in every case, if one is found in time.

    `message` is what the check saw. If it quotes a line, that line's edits are tried first.
    """
    deadline = time.thread_time() + SECONDS
    try:
        program = _read(failed)
    except NotEditable:
        return None
    in_order = [failed, *(trial for trial in trials if trial is not failed)]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        with recording_sorts({definition.name for definition in program.definitions}) as sorts:
            _works(program, [], [failed], deadline)
        edits = [edit for part in program.definitions for edit in Editor(part, sorts[part.name]).edits()]
        for repair in _repairs(edits, message):
            if time.thread_time() > deadline:
                break
            if _works(program, repair, in_order, deadline):
                return Slip(repair[0].slip, _describe(repair))
    return None


def _read(trial: Trial) -> Program:
    answer, exercise = trial.answer, trial.exercise
    parts = answer if isinstance(answer, tuple | list) else [answer]
    if isinstance(exercise.form, Formula) and not any(map(callable, parts)):
        return read_formula(answer, exercise.name, trial.inputs)
    return read_functions(answer)


def _works(program: Program, repair: Repair, trials: Sequence[Trial], deadline: float) -> bool:
    try:
        answer = program.build({edit.definition: _edited(edit.definition, repair) for edit in repair}, deadline + 1)
        # The quick way stands PyTorch in for `coda.gemm`, so what passes it is then run as a check would.
        return all(trial.seems_right(answer) for trial in trials) and all(trial.is_right(answer) for trial in trials)
    except (Exception, SystemExit):  # most edits are nonsense
        return False


def _repairs(edits: list[Edit], message: str) -> Iterator[Repair]:
    """Each edit alone, and each that fits several places in all of them: a slip is often made twice."""
    distinct: dict[Any, Edit] = {}
    for edit in sorted(edits, key=lambda edit: edit.rank):
        if _words(edit.text) != _words(ast.unparse(edit.node)):
            distinct.setdefault((edit.node, edit.text), edit)
    groups: dict[Any, list[Edit]] = defaultdict(list)
    parents = {
        node: parent for part in {edit.definition for edit in edits} for node, parent in parents_in(part.tree).items()
    }
    texts = {node: ast.unparse(node) for node in parents.keys() | parents.values()}
    for edit in distinct.values():
        old, around = texts[edit.node], texts[parents[edit.node]]
        added, removed = (Counter(_words(a)) - Counter(_words(b)) for a, b in ((edit.text, old), (old, edit.text)))
        change = frozenset(added.items()), frozenset(removed.items())
        groups[old, edit.text].append(edit)
        groups[old, edit.text, around].append(edit)
        groups[
            change, _outline(edit.text), _outline(around), edit.node.col_offset - _start(parents[edit.node]) == 0
        ].append(edit)
    several = {tuple(group) for group in groups.values() if len(group) > 1}

    quoted = {re.sub(r"\W", "", line) for line in message.splitlines()}

    def order(repair: Repair) -> tuple[Any, ...]:
        first = repair[0]
        line = first.definition.source.splitlines()[first.node.lineno - 1]
        is_elsewhere = re.sub(r"\W", "", line) not in quoted
        return first.rank + 0.5 * is_elsewhere, len(repair) > 1, first.node.lineno, first.node.col_offset, first.text

    yield from sorted([*([edit] for edit in distinct.values()), *several], key=order)


def _start(node: ast.AST) -> int:
    return getattr(node, "col_offset", 0)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text)


def _outline(text: str) -> str:
    """The code without its names and numbers, which twin lines have in common."""
    return re.sub(r"\w+", "_", text)


def _edited(definition: Definition, repair: Repair) -> str:
    source = definition.source.encode()  # the columns of a syntax tree count bytes
    starts = [0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    edits = [edit for edit in repair if edit.definition is definition]
    for edit in sorted(edits, key=lambda edit: (edit.node.lineno, edit.node.col_offset), reverse=True):
        node = edit.node
        start, end = (
            starts[node.lineno - 1] + node.col_offset,
            starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0),
        )
        text = f"({edit.text})" if isinstance(node, ast.expr) else edit.text
        source = source[:start] + text.encode() + source[end:]
    return source.decode()


def _describe(repair: Repair) -> str:
    changes = list(dict.fromkeys(map(_change_in_words, repair)))
    functions = " and ".join(dict.fromkeys(f"`{edit.definition.name}`" for edit in repair))
    where = " wherever it stands" if len(changes) < len(repair) else ""
    listed = ", and ".join(changes[:3]) + (", and so on" if len(changes) > 3 else "")
    return f"{SLIPS[repair[0].slip]} The values are right in every case if, in {functions}, {listed}{where}."


def _change_in_words(edit: Edit) -> str:
    """The edit, with as much of the code around it as it takes to find the place."""
    definition, node = edit.definition, edit.node
    if isinstance(node, ast.For | ast.While):
        if edit.text.startswith(("for ", "while ")):
            return f"`{ast.unparse(node.body[-1])}` comes after the loop, and not inside it"
        return f"`{ast.unparse(node.body[0])}` comes before the loop, and not inside it"
    if edit.text == "pass":
        return f"`{ast.unparse(node)}` is deleted"
    if "\n" in edit.text:
        return f"`{edit.text.splitlines()[-1].strip()}` is added at the end"

    parents = parents_in(definition.tree)
    shown: ast.AST = node
    while _needs_context(shown, definition.source) and not hasattr(parents[shown], "body"):
        shown = parents[shown]
    upwards, above = [], shown
    while above in parents:
        upwards.append(_place(above, parents[above]))
        above = parents[above]
    after: Any = ast.parse(_edited(definition, [edit])).body[0]
    for field, index in reversed(upwards):
        after = getattr(after, field) if index is None else getattr(after, field)[index]
    return f"`{ast.unparse(shown)}` becomes `{ast.unparse(after)}`"


def _needs_context(node: ast.AST, source: str) -> bool:
    text = ast.unparse(node)
    return len(text) < 12 or source.count(text) > 1 or isinstance(node, ast.keyword)


def _place(node: ast.AST, parent: ast.AST) -> tuple[str, int | None]:
    """The field of `parent` that holds `node`, and its index if that is a list."""
    for field, value in ast.iter_fields(parent):
        if value is node or (isinstance(value, list) and node in value):
            return field, None if value is node else value.index(node)
    raise LookupError
