"""Finds exercises: the course's own in `coda_mini.course.exercises`, and an instructor's in any file."""

import difflib
import importlib
import os
import pkgutil
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from coda_mini.course import exercises
from coda_mini.course.checks.spec import Exercise

OWN_CHECKS = "checks.py"  # an instructor's exercises, beside the notebook that answers them


def catalog() -> dict[str, Exercise]:
    """The course's exercises by id, in the order of their lessons and then of their file."""
    return _index(value for name in _modules() for value in vars(importlib.import_module(name)).values())


def load_exercises(path: str | os.PathLike[str]) -> dict[str, Exercise]:
    """Runs a Python file, and returns by id the exercises that it defines or imports."""
    found = _index(runpy.run_path(os.fspath(path)).values())
    if not found:
        raise ValueError(
            f"{path} defines no exercise. Put `@exercise(...)` on a specification: see docs/instructor/exercises.md."
        )
    return found


def find_exercise(id: str) -> Exercise:
    """The exercise with this id: one from the working folder's checks.py, as in grading, or else the course's.

    A module that cannot be imported costs only its own exercises.
    """
    known, broken = _own_exercises(id)
    if id in known:
        return known[id]
    for name in _modules():
        try:
            known |= _index(vars(importlib.import_module(name)).values())
        except Exception as error:
            broken += f" It may be in {name}, which failed to load ({type(error).__name__}: {error})."
        if id in known:
            return known[id]
    close = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(id, known, n=1))
    raise LookupError(f"No exercise has the id {id!r}.{close}{broken}")


def _own_exercises(id: str) -> tuple[dict[str, Exercise], str]:
    """The exercises in the working folder's checks.py, and a sentence to add to an error if it cannot be loaded."""
    source = Path(OWN_CHECKS).read_bytes() if os.path.isfile(OWN_CHECKS) else b""
    if b"coda_mini" not in source:  # a learner's own script of that name is never run
        return {}, ""
    try:
        return load_exercises(OWN_CHECKS), ""
    except Exception as error:
        failure = f"{OWN_CHECKS}, which failed to load ({type(error).__name__}: {error})."
        if b"@exercise" in source and id.encode() in source:  # the course's exercise of this id must not stand in
            raise LookupError(f"{id!r} is in {failure}") from None
        return {}, f" It may be in {failure}"


def _modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(exercises.__path__, f"{exercises.__name__}.")]


def _index(values: Iterable[Any]) -> dict[str, Exercise]:
    found: dict[str, Exercise] = {}
    names: dict[tuple[str, str], Exercise] = {}
    for exercise in sorted((value for value in values if isinstance(value, Exercise)), key=lambda one: one.lesson):
        if found.setdefault(exercise.id, exercise) is not exercise:
            raise ValueError(f"Two exercises have the id {exercise.id!r}. Give the newer one another.")
        if names.setdefault((exercise.lesson, exercise.name), exercise) is not exercise:
            raise ValueError(f"Two exercises of {exercise.lesson} are answered by `{exercise.name}`. Rename one.")
    return found
