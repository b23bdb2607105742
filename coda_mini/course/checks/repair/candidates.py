"""Which repairs to try, and in what order. A kernel takes milliseconds a try, so only the first few hundred get one."""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coda_mini.course.checks.repair import insertions, replacements, statement_edits
from coda_mini.course.checks.repair.edits import LIKELY, Change, Edit, Scope, symbol_of
from coda_mini.course.checks.repair.program import Definition
from coda_mini.course.checks.repair.sorts import Sort

Repair = tuple[Edit, ...]  # one edit, or the same edit in several places

# These can hide in a first case, which is square, of whole tiles, and of mild values.
_HIDDEN_BY_EASY_CASES = {
    "wrong_mask",
    "wrong_filler",
    "wrong_rounding",
    "wrong_name",
    "wrong_dtype",
    "wrong_comparison",
}


class Clues(NamedTuple):
    """What the failure says of where to look."""

    message: str  # which may quote a line
    is_addressing: bool | None  # None if that is not known
    tensors: Sequence[str]  # those that were read or written in the wrong places
    passed_first_case: bool


def candidates(sorts: Mapping[Definition, Mapping[str, Sort]], clues: Clues) -> list[Repair]:
    costs: dict[Edit, float] = {}
    for definition, variables in sorts.items():
        scope, distances, seen = Scope(definition, variables), _distances(definition, clues), set()
        for edit in sorted(_edits(scope), key=lambda edit: edit.rank):
            old, new = _words(definition.texts[edit.node]), _words(edit.text)
            is_change = new != old or edit.slip == "wrong_brackets" or "\n" in edit.text
            if is_change and (edit.node, edit.text) not in seen:
                seen.add((edit.node, edit.text))
                growth = 0.03 * max(-4, len(new) - len(old))  # of two edits that work, the plainer says more
                costs[edit] = edit.rank + growth + distances.get(edit.node.lineno, 0) + _misfit(edit, scope, clues)
    repairs = dict.fromkeys([*((edit,) for edit in costs), *_repeated(list(costs))])
    return sorted(repairs, key=lambda repair: min(costs[edit] for edit in repair) + 0.3 * (len(repair) > 1))


def _edits(scope: Scope) -> Iterator[Edit]:
    function = scope.definition.tree
    annotations = [argument.annotation for argument in function.args.args] + [function.returns]
    for part in [*function.body, *(annotations if scope.dialect == "epilogue" else [])]:
        for node in ast.walk(part) if part else ():
            if not isinstance(node, ast.stmt | ast.expr):
                continue
            if isinstance(node, ast.stmt):
                changes = statement_edits.of_statement(scope, node)
            elif part in annotations:
                changes = statement_edits.of_annotation(scope, node)
            else:
                changes = _of_expression(scope, node)
            yield from (Edit(scope.definition, node, *change) for change in changes)


def _of_expression(scope: Scope, node: ast.expr) -> Iterator[Change]:
    parent = scope.parents[node]
    is_function = isinstance(parent, ast.Call) and parent.func is node
    is_module = isinstance(parent, ast.Attribute) and isinstance(node, ast.Name) and not scope.is_variable(node)
    is_assigned_to = isinstance(getattr(node, "ctx", None), ast.Store)
    if is_assigned_to and isinstance(node, ast.Tuple):
        yield from scope.swaps(node, node.elts)
    if is_function or is_module or is_assigned_to or isinstance(node, ast.Starred) or _is_in_exponent(scope, node):
        return
    yield from replacements.of_expression(scope, node)
    yield from insertions.of_expression(scope, node)


def _is_in_exponent(scope: Scope, node: ast.AST) -> bool:
    """Another value there could make a number that takes all the memory. Only its constants are edited."""
    parent = scope.parents.get(node)
    if parent is None or isinstance(node, ast.Constant | ast.UnaryOp):
        return False
    is_exponent = isinstance(parent, ast.BinOp) and symbol_of(parent) in ("**", "<<") and parent.right is node
    return is_exponent or _is_in_exponent(scope, parent)


def _misfit(edit: Edit, scope: Scope, clues: Clues) -> float:
    """How badly this sort of edit fits the failure."""
    misfit = 0.0
    if clues.passed_first_case:
        misfit += -1 if edit.slip in _HIDDEN_BY_EASY_CASES else 1
    if scope.in_kernel and clues.is_addressing is not None:
        holds = scope.sort(edit.node).holds
        is_for_a_mask = symbol_of(scope.parents[edit.node]) == "%" or isinstance(scope.parents[edit.node], ast.Compare)
        is_about_addresses = holds in ("pointers", "integers") and not is_for_a_mask
        is_about_values = holds == "floats" or (holds == "unknown" and edit.slip not in ("wrong_mask", "swapped"))
        misfit += 1.5 * (is_about_values if clues.is_addressing else is_about_addresses)
    return misfit


def _distances(definition: Definition, clues: Clues) -> dict[int, float]:
    """For each line: 0 if the clues point at it, a little if it feeds such a line, and more if it does neither."""
    lines = dict(enumerate(definition.source.splitlines(), start=1))
    quoted = {re.sub(r"\W", "", line) for line in clues.message.splitlines()}
    pointers = {f"{name}_ptr" for name in clues.tensors}
    suspects = {
        number: 0.0
        for number, line in lines.items()
        if re.sub(r"\W", "", line) in quoted or ("(" in line and number > 2 and pointers & set(_words(line)))
    }
    if not suspects:
        return dict.fromkeys(lines, 0.5)
    for number in reversed(lines):
        assigned, is_assignment, _ = lines[number].replace(" in ", " = ").partition("= ")
        used_later = {
            word for later in suspects if later > number for word in _words(lines[later]) if word.isidentifier()
        }
        if is_assignment and used_later & set(_words(assigned)):
            suspects.setdefault(number, 0.5)
    return dict.fromkeys(lines, 2.0) | suspects


def _repeated(edits: list[Edit]) -> Iterator[Repair]:
    """A slip is often made twice: in a load and its store, or in the lines for a gate and an up."""
    same: dict[Any, list[Edit]] = defaultdict(list)
    twins: dict[Any, list[Edit]] = defaultdict(list)
    for edit in edits:
        definition, parent = edit.definition, edit.definition.parents[edit.node]
        old, around = definition.texts[edit.node], definition.texts[parent]
        added, removed = (Counter(_words(a)) - Counter(_words(b)) for a, b in ((edit.text, old), (old, edit.text)))
        new_words = frozenset(added)
        shape = edit.slip, _outline(old), _outline(edit.text)
        place = _outline(around), next(ast.iter_child_nodes(parent)) is edit.node
        same[old, edit.text].append(edit)
        same[old, edit.text, around].append(edit)
        same[shape, place, new_words, frozenset(removed)].append(edit)
        if edit.slip == "wrong_name":  # different names, for one that is right in all those places
            same[edit.text, place, shape].append(edit)
        if edit.slip == "extra_step" and old.startswith(edit.text):  # the same step too many, on different values
            same[shape].append(edit)
        if new_words & definition.unread or (edit.slip == "wrong_name" and edit.rank == LIKELY):
            twins[definition, shape, place].append(edit)
    yield from (tuple(group) for group in same.values() if len(group) > 1 and not _overlap(group))
    for group in twins.values():  # two different names, in like places
        pairs = itertools.combinations(group, 2)
        yield from itertools.islice((pair for pair in pairs if not _overlap(pair)), 20)


def _overlap(edits: Sequence[Edit]) -> bool:
    nodes = [node for edit in edits for node in ast.walk(edit.node) if isinstance(node, ast.expr | ast.stmt)]
    return len(set(nodes)) < len(nodes)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s()]", text)


def _outline(text: str) -> str:
    """The code without its names and numbers, which twin lines have in common."""
    return re.sub(r"\w+", "_", text)
