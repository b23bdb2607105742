"""Checks that teach: specify an exercise, evaluate an answer, explain a failure. See docs/instructor/exercises.md."""

from coda_mini.course.checks.answer_forms import Epilogue, Formula, Function, Kernel, Launcher, Value
from coda_mini.course.checks.check_cell import CheckFailed, Unattempted, check
from coda_mini.course.checks.discovery import catalog, load_exercises
from coda_mini.course.checks.evaluation import evaluate
from coda_mini.course.checks.progress import read_progress
from coda_mini.course.checks.spec import Exercise, exercise
from coda_mini.course.checks.verdict import Verdict

__all__ = [
    "CheckFailed",
    "Epilogue",
    "Exercise",
    "Formula",
    "Function",
    "Kernel",
    "Launcher",
    "Unattempted",
    "Value",
    "Verdict",
    "catalog",
    "check",
    "evaluate",
    "exercise",
    "load_exercises",
    "read_progress",
]
