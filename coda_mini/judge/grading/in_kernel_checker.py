"""Lives in the notebook's kernel from before the learner's first line, and runs the instructor's checks there."""

import builtins
import dataclasses
import importlib
import inspect
import linecache
import random
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from IPython.core.interactiveshell import InteractiveShell

import coda_mini
from coda_mini.course import checks, exercises
from coda_mini.course.checks import Exercise, Verdict, evaluate, load_exercises
from coda_mini.course.checks.discovery import find_exercise
from coda_mini.course.checks.evaluation import SEARCH_SECONDS

# They install, wait for a person, or only measure. None can be part of an answer.
_IDLE_MAGICS = ("pip", "conda", "mamba", "micromamba", "uv", "timeit", "debug", "pdb", "bash", "sh", "script")


class Checker:
    def __init__(self, token: str, known: dict[str, Exercise], seed: str, seconds_allowed: int) -> None:
        self.search_seconds = min(SEARCH_SECONDS, seconds_allowed / 10)  # looking for a hint must not cause a timeout
        self.token, self.known, self.seed, self.shell = token, known, seed, InteractiveShell.instance()
        modules = [module for name, module in sys.modules.items() if name.startswith(checks.__name__)]
        modules.append(sys.modules[__name__])
        classes = {value for module in modules for value in vars(module).values() if inspect.isclass(value)}
        ours = [*modules, *(value for value in classes if value.__module__.startswith(checks.__name__))]
        self.originals = [(owner, name, value) for owner in ours for name, value in vars(owner).items()]
        for library in (torch, random):
            self.originals += [(library, name, value) for name, value in vars(library).items() if callable(value)]

    def check(self, id: str) -> None:
        for owner, name, value in self.originals:  # undo what the notebook has patched
            if vars(owner).get(name) is not value and not name.startswith("__"):
                setattr(owner, name, value)
        exercise, names = self.known[id], self.shell.user_ns
        if exercise.name in names:
            verdict = evaluate(exercise, names[exercise.name], self.seed, search_seconds=self.search_seconds)
        else:
            verdict = Verdict("unattempted", f"The notebook does not define `{exercise.name}`.", "not_defined")
        self.shell.display_pub.publish({"text/plain": ""}, {self.token: dataclasses.asdict(verdict)})


def install(token: str, ids: list[str], seed: str, folder: str, own: str | None, seconds_allowed: int) -> None:
    """Loads the exercises from `folder` and deletes it, then makes the kernel fit to run a stranger's notebook."""
    known = _load(ids, Path(folder).resolve(), own)
    if any(exercise.form.launches_kernels for exercise in known.values()):
        importlib.import_module("coda_mini.runtime.api")  # now, when the time is not the learner's
    _disable_interaction(InteractiveShell.instance())
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    setattr(builtins, token, Checker(token, known, seed, seconds_allowed))


def _load(ids: list[str], folder: Path, own: str | None) -> dict[str, Exercise]:
    """A specification answers its own exercise, so afterwards none is left to import or to read."""
    exercises.__path__ = [str(folder)]
    known = load_exercises(folder / own) if own else {}
    known = {id: known.get(id) or find_exercise(id) for id in ids}
    for file in {exercise.specification.__code__.co_filename for exercise in known.values()}:
        lines = linecache.getlines(file)  # Triton reads a function's source; with no time stamp it stays cached
        linecache.cache[file] = (0, None, lines, file)
    shutil.rmtree(folder)
    exercises.__path__ = []
    for name in [name for name in sys.modules if name.startswith(f"{exercises.__name__}.")]:
        del sys.modules[name]
        vars(exercises).pop(name.rpartition(".")[2], None)
    return known


def _disable_interaction(shell: Any) -> None:
    def ignore(*_: Any, **__: Any) -> None:
        pass

    for module in (coda_mini, checks, checks.check_cell):
        vars(module)["check"] = ignore  # the learner's own check cells decide nothing
    for name in _IDLE_MAGICS:
        shell.register_magic_function(ignore, "line_cell", name)
    shell.system = shell.getoutput = ignore  # `!pip install ...`
    shell.ask_exit = sys.exit  # or `exit()` would end the kernel later, during innocent code
    shell.ast_node_interactivity = "none"
    shell.InteractiveTB.set_mode("Minimal")
