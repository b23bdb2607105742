"""Tries the repairs, likeliest first, and puts the first that works into words."""

import ast
import contextlib
import io
import re
import time
import warnings
from collections.abc import Sequence
from typing import Any

from coda_mini.course.checks.answer_forms import Formula
from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.repair.candidates import Clues, Repair, candidates
from coda_mini.course.checks.repair.edits import SLIPS, Edit
from coda_mini.course.checks.repair.program import Definition, NotEditable, Program, read_formula, read_functions
from coda_mini.course.checks.repair.sorts import recording_sorts
from coda_mini.course.checks.reruns import gives_right_values, is_right, one_program_is_right, suspect_program
from coda_mini.course.checks.verdict import Finding


def find_slip(trials: Sequence[Trial], failed: Trial, clues: Clues, seconds: float) -> Finding | None:
    """The small change that gives the right values in every case, if one is found in time.

    The time is this thread's CPU time, so that a busy machine finds what an idle one does.
    """
    deadline = time.thread_time() + seconds
    try:
        program = _read(failed)
    except NotEditable:
        return None
    in_order = [failed, *(trial for trial in trials if trial is not failed)]
    suspect = suspect_program(failed)

    def works(repair: Repair) -> bool:
        """Each test is slower and surer than the one before."""
        try:
            answer = program.build({edit.definition: _edited(edit.definition, repair) for edit in repair}, deadline)
            return (
                (suspect is None or one_program_is_right(failed, answer, suspect))
                and all(gives_right_values(trial, answer) for trial in in_order)
                and all(is_right(trial, answer) for trial in in_order)
            )
        except (Exception, SystemExit):  # most edits are nonsense
            return False

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        with recording_sorts({definition.name for definition in program.definitions}) as sorts:
            if works(()):  # an answer that is right only now and then would seem to be mended by anything
                return None
        for repair in candidates({part: sorts[part.name] for part in program.definitions}, clues):
            if time.thread_time() > deadline:
                break
            if works(repair):
                return Finding(repair[0].slip, _describe(repair))
    return None


def _read(trial: Trial) -> Program:
    answer, exercise = trial.answer, trial.exercise
    parts = answer if isinstance(answer, tuple | list) else [answer]
    if isinstance(exercise.form, Formula) and not any(map(callable, parts)):
        return read_formula(answer, exercise.name, trial.inputs)
    return read_functions(answer)


def _edited(definition: Definition, repair: Repair) -> str:
    lines = definition.source.encode().splitlines(keepends=True)  # the columns of a syntax tree count bytes
    edits = [edit for edit in repair if edit.definition is definition]
    for edit in sorted(edits, key=lambda edit: (edit.node.lineno, edit.node.col_offset), reverse=True):
        node = edit.node
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        text = f"({edit.text})" if isinstance(node, ast.expr) else edit.text
        lines[first : last + 1] = [lines[first][: node.col_offset] + text.encode() + lines[last][node.end_col_offset :]]
    return b"".join(lines).decode()


def _describe(repair: Repair) -> str:
    changes = list(dict.fromkeys(_change_in_words(edit, repair) for edit in repair))
    functions = " and ".join(dict.fromkeys(f"`{edit.definition.name}`" for edit in repair))
    listed = ", and ".join(changes[:3]) + (", and so on" if len(changes) > 3 else "")
    return f"{SLIPS[repair[0].slip]} In {functions}, {listed}. With that change, every case has the right values."


def _change_in_words(edit: Edit, repair: Repair) -> str:
    """The edit, with as much of the code around it as it takes to find the place."""
    definition, node = edit.definition, edit.node
    if isinstance(node, ast.For | ast.While) and edit.slip == "misplaced_line":
        if edit.text.startswith(("for ", "while ")):
            return f"`{ast.unparse(node.body[-1])}` should come after the loop, not inside it"
        return f"`{ast.unparse(node.body[0])}` should come before the loop, not inside it"
    if edit.text == "pass":
        return f"`{ast.unparse(node)}` should be deleted"
    if "\n" in edit.text:
        return f"`{edit.text.splitlines()[-1].strip()}` should be added at the end"

    shown: ast.AST = node
    while _needs_context(shown, definition):
        shown = definition.parents[shown]
    after = _same_place(shown, definition, ast.parse(_edited(definition, repair)).body[0])
    words = f"`{ast.unparse(shown)}` should be `{ast.unparse(after)}`"
    return re.sub(r"\[([^][]*,)]", r"[(\1)]", words)  # a grid, as people write one


def _needs_context(node: ast.AST, definition: Definition) -> bool:
    text, parent = definition.texts[node], definition.parents[node]
    if isinstance(parent, ast.arguments) or "\n" in definition.texts[parent]:  # no more than a line is shown
        return False
    is_fragment = isinstance(node, ast.keyword | ast.Slice) or getattr(parent, "func", None) is node
    return is_fragment or len(text) < 12 or definition.source.count(text) > 1


def _same_place(node: ast.AST, definition: Definition, other_tree: ast.AST) -> Any:
    """The node that stands in `other_tree` where `node` does in the definition's own."""
    if node is definition.tree:
        return other_tree
    parent = definition.parents[node]
    position = list(ast.iter_child_nodes(parent)).index(node)
    return list(ast.iter_child_nodes(_same_place(parent, definition, other_tree)))[position]
