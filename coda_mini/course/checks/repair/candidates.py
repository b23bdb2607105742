"""Which repairs to try, and in what order. A kernel takes milliseconds a try, so only the first few hundred get one."""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from coda_mini.course.checks.repair.edits import Edit, Editor
from coda_mini.course.checks.repair.program import Definition
from coda_mini.course.checks.repair.sorts import Sort, sort_of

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
        distances, seen = _distances(definition, clues), set()
        for edit in sorted(Editor(definition, variables).edits(), key=lambda edit: edit.rank):
            if edit.text != definition.texts[edit.node] and (edit.node, edit.text) not in seen:
                seen.add((edit.node, edit.text))
                costs[edit] = edit.rank + distances.get(edit.node.lineno, 0) + _misfit(edit, variables, clues)
    repairs = dict.fromkeys([*((edit,) for edit in costs), *_repeated(list(costs))])
    return sorted(repairs, key=lambda repair: (min(costs[edit] for edit in repair), len(repair) > 1))


def _misfit(edit: Edit, variables: Mapping[str, Sort], clues: Clues) -> float:
    """How badly this sort of edit fits the failure."""
    misfit = 0.0
    if clues.passed_first_case:
        misfit += -1 if edit.slip in _HIDDEN_BY_EASY_CASES else 1
    if edit.definition.dialect == "kernel" and clues.is_addressing is not None:
        holds = sort_of(edit.node, variables).holds
        is_about_addresses = holds in ("pointers", "integers")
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
        if not new_words and edit.text == _words(old)[0]:  # the same step too many, on different values
            same[shape].append(edit)
        if new_words & definition.unread:
            twins[definition, shape, place].append(edit)
    yield from (tuple(group) for group in same.values() if len(group) > 1 and not _overlap(group))
    for group in twins.values():  # each of two variables that are never read, in like places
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
