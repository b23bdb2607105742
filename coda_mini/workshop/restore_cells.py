"""Putting one exercise's cells back in a notebook whose cells may have been merged, split, moved or deleted.

A cell cannot be trusted to hold one answer, so the unit here is the top-level statement. The exercise's own statements
are taken out, a fresh stub and check go in their place, and every other statement stays where it was.
"""

import ast
import itertools
import re
import secrets
import symtable
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from coda_mini.workshop import stubs
from coda_mini.workshop.notebook_io import Cell, Notebook

# These are patterns rather than a parser, because the answer that a learner resets is often not valid Python.
_STARTS_STATEMENT = re.compile(r"(?![)\]}]|(else|elif|except|finally|return)\b)\S")
_DEFINITION = re.compile(r"^(?:(?:def|class) +(\w+)|(\w+(?:, *\w+)*) *(?::[^=\n]+)?=(?!=))", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class _Piece:
    """A top-level statement or comment of a code cell, or the whole of another cell."""

    cell: Cell
    text: str
    is_code: bool = True

    @cached_property
    def defines(self) -> set[str]:
        found = _DEFINITION.search(self.text) if self.is_code else None
        return set(re.findall(r"\w+", found[1] or found[2])) if found else set()

    @property
    def checks(self) -> str | None:
        return stubs.checked_id({"cell_type": "code", "source": self.text}) if self.is_code else None

    @cached_property
    def uses(self) -> set[str]:
        """The global names that it reads. If it is not valid Python, then every word in it."""
        try:
            return _globals_read(symtable.symtable(self.text, "<cell>", "exec")) if self.is_code else set()
        except (SyntaxError, ValueError):
            return set(re.findall(r"\w+", self.text))


def _globals_read(scope: symtable.SymbolTable) -> set[str]:
    names = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names.union(*map(_globals_read, scope.get_children()))


def restore(notebook: Notebook, fresh: Notebook, exercise: stubs.Exercise) -> None:
    """Give `notebook` the stub and check that `exercise` has in `fresh`, and whatever is missing of its question."""
    pieces = [piece for cell in notebook["cells"] for piece in _pieces_of(cell, exercise)]
    check = next((piece for piece in reversed(pieces) if piece.checks == exercise.id), None)
    answer = _answer(pieces, check, exercise, fresh)
    old = {*answer, *_whole_check(pieces, check, exercise)}

    replaced = answer[-1] if answer else check
    place = pieces.index(replaced) if replaced else _first_after(exercise, fresh, pieces)
    before, after = (_as_cells(part, old) for part in (pieces[:place], pieces[place:]))

    restored = [dict(exercise.answer), dict(exercise.check)]
    cells, insert_at = [*before, *restored, *after], len(before)
    # Whoever keeps their answers in a notebook with no text at all has taken the questions out on purpose.
    wants_no_text = bool(answer) and all(cell["cell_type"] == "code" for cell in cells)
    question = [] if wants_no_text else _question(exercise, fresh)
    for wanted in reversed(question):
        present = [index for index, cell in enumerate(cells) if _is_version_of(wanted, cell)]
        if present:
            insert_at = min(insert_at, present[-1])
        else:
            cells.insert(insert_at, dict(wanted))
    notebook["cells"] = cells
    _give_ids(notebook, restored)


def _pieces_of(cell: Cell, exercise: stubs.Exercise) -> list[_Piece]:
    # One stray key turns the answer's cell into Markdown.
    if cell["cell_type"] == "code" or _same_id(cell, exercise.answer):
        return [_Piece(cell, text) for text in _statements(cell["source"])]
    return [_Piece(cell, cell["source"], is_code=False)]


def _statements(source: str) -> list[str]:
    """The source, cut before each top-level statement and comment. Joined by newlines, the parts give it back."""
    continued: set[int] = set()
    with suppress(SyntaxError, ValueError):  # only the parser knows that a line is inside a string or brackets
        for node in ast.parse(source).body:
            continued.update(range(node.lineno + 1, (node.end_lineno or node.lineno) + 1))
    statements: list[list[str]] = []
    for number, line in enumerate(source.split("\n"), start=1):
        is_decorated = statements and statements[-1][-1].startswith("@") and not line.startswith("#")
        if not statements or (_STARTS_STATEMENT.match(line) and number not in continued and not is_decorated):
            statements.append([])
        statements[-1].append(line)
    return ["\n".join(lines) for lines in statements]


def _answer(pieces: list[_Piece], check: _Piece | None, exercise: stubs.Exercise, fresh: Notebook) -> list[_Piece]:
    """The statements of the learner's answer, in the notebook's order."""
    stub = _pieces_of(exercise.answer, exercise)
    course_names = _names_in([piece for cell in fresh["cells"] for piece in _pieces_of(cell, exercise)])
    others_names = course_names - _names_in(stub)

    def is_needed_outside(part: Collection[_Piece], piece: _Piece) -> bool:
        is_used = any(other.uses & piece.defines for other in pieces if other not in part)
        return bool(is_used or piece.checks or piece.defines & others_names)

    in_its_cell = [piece for piece in pieces if _same_id(piece.cell, exercise.answer)]
    above_check = pieces[: pieces.index(check)] if check else pieces
    # Of several definitions, the check sees the last one above it.
    definitions = [piece for piece in (*in_its_cell, *above_check) if exercise.name in piece.defines]
    if not definitions and not any(is_needed_outside(in_its_cell, piece) for piece in in_its_cell):
        return in_its_cell  # the stub was typed over, and nothing else shares its cell

    nearby = _neighbours(definitions[-1], pieces) if definitions else in_its_cell
    answer = _parts_of_stub(nearby, stub)
    # A stub may ask for helpers, such as epilogues, that the learner names. They go too, unless other code needs them.
    for helper in reversed(nearby):
        is_used = any(piece.uses & helper.defines for piece in answer)
        if is_used and not is_needed_outside({*answer, helper}, helper):
            answer.add(helper)
    return [piece for piece in nearby if piece in answer]


def _parts_of_stub(pieces: list[_Piece], stub: list[_Piece]) -> set[_Piece]:
    """The pieces that define what the stub defines, or that still read as in the stub."""
    names, texts = _names_in(stub), {piece.text.strip() for piece in stub}
    parts = {piece for piece in pieces if (piece.defines and piece.defines <= names) or piece.text.strip() in texts}
    # Splitting a cell can cut a function in two.
    for first, second in itertools.pairwise(pieces):
        is_lone_decorator = first.text.startswith("@") and not first.defines
        if (first in parts and _starts_indented(second)) or (second in parts and is_lone_decorator):
            parts |= {first, second}
    return parts


def _neighbours(middle: _Piece, pieces: list[_Piece]) -> list[_Piece]:
    """The run of code around `middle`, as far as a check or a text cell on either side."""
    runs = itertools.groupby(pieces, key=lambda piece: piece.is_code and not piece.checks)
    return next(run for run in (list(group) for _, group in runs) if middle in run)


def _names_in(pieces: list[_Piece]) -> set[str]:
    return {name for piece in pieces for name in piece.defines}


def _starts_indented(piece: _Piece) -> bool:
    code = [line for line in piece.text.split("\n") if line.strip() and not line.startswith("#")]
    return bool(code) and code[0][0].isspace()


def _whole_check(pieces: list[_Piece], check: _Piece | None, exercise: stubs.Exercise) -> list[_Piece]:
    """The call of `coda.check`, and any other statements that the course put in its cell."""
    if check is None:
        return []
    given = {piece.text.strip() for piece in _pieces_of(exercise.check, exercise)}
    return [check, *(piece for piece in pieces if piece.cell is check.cell and piece.text.strip() in given)]


def _first_after(exercise: stubs.Exercise, fresh: Notebook, pieces: list[_Piece]) -> int:
    """Where the notebook goes on after an exercise that is missing from it."""
    for later in fresh["cells"][fresh["cells"].index(exercise.check) + 1 :]:
        for index, piece in enumerate(pieces):
            if _is_version_of(later, piece.cell):
                return index
    return len(pieces)


def _question(exercise: stubs.Exercise, fresh: Notebook) -> list[Cell]:
    """The cells from the exercise's heading to its stub."""
    question: list[Cell] = []
    for cell in reversed(fresh["cells"][: fresh["cells"].index(exercise.answer)]):
        if stubs.checked_id(cell):
            break
        question.insert(0, cell)
        if cell["cell_type"] == "markdown" and cell["source"].startswith("#"):
            break
    return question


def _is_version_of(original: Cell, cell: Cell) -> bool:
    """Whether `cell` is or holds `original`. Editors drop ids and a rewording changes them, so a first line counts."""
    lines = original["source"].split("\n")
    first_line = next((line for line in lines if line.strip() and not line.startswith("@")), None)
    return _same_id(original, cell) or first_line in cell["source"].split("\n")


def _same_id(one: Cell, other: Cell) -> bool:
    return "id" in one and one["id"] == other.get("id")


def _as_cells(part: list[_Piece], removed: set[_Piece]) -> list[Cell]:
    """The cells that `part` of the pieces makes without the removed ones. A cell that lost nothing is left as it is."""
    cells = []
    for _, group in itertools.groupby(part, key=lambda piece: id(piece.cell)):
        of_cell = list(group)
        cell, source = of_cell[0].cell, "\n".join(piece.text for piece in of_cell if piece not in removed)
        if source == cell["source"] and removed.isdisjoint(of_cell):
            cells.append(cell)
        elif source.strip():
            no_outputs: Cell = {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else {}
            cells.append({**cell, "source": source.strip("\n"), **no_outputs})
    return cells


def _give_ids(notebook: Notebook, restored: list[Cell]) -> None:
    """Cell ids came with format 4.5, where each cell must have its own. The restored cells keep the course's."""
    has_ids = notebook.get("nbformat_minor") in range(5, 100)
    taken = []
    for cell in [*restored, *(cell for cell in notebook["cells"] if all(cell is not one for one in restored))]:
        if not has_ids:
            cell.pop("id", None)
        elif "id" not in cell or cell["id"] in taken:
            cell["id"] = secrets.token_hex(4)
        taken.append(cell.get("id"))
