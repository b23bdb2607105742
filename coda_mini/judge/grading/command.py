"""`coda-mini grade`, from its arguments to its files and its words."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import platformdirs

from coda_mini.course.progress_bar import progress_bar
from coda_mini.judge.grading import assignment, console, grade_class, reports, submissions
from coda_mini.judge.grading.grade_notebook import Conditions
from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.sandbox.bubblewrap import Sandbox, why_unavailable
from coda_mini.judge.sandbox.limits import Limits
from coda_mini.judge.sandbox.runner import default_jobs
from coda_mini.workshop.folder_lock import sole_use_of


def run(
    paths: Sequence[Path],
    *,
    out: Path | None = None,
    lessons: Sequence[str] = (),
    exercises: Path | None = None,
    class_list: Path | None = None,
    seed: str = "0",
    limits: Limits | None = None,
    jobs: int | None = None,
    sandbox: bool = True,
    fresh: bool = False,
) -> bool:
    """Grades, prints and writes the results. Says whether every exercise got a grade."""
    if sys.platform == "win32":
        raise GradingError("Grading needs Linux or macOS. On Windows, run it in WSL.")
    if out and any(path.resolve() == out.resolve() for path in paths):
        raise GradingError(f"{out} holds the work to be graded. Give --out a folder of its own.")
    limits = limits or Limits()
    task = assignment.load(lessons, exercises)
    roster = submissions.find(paths, task, skip=out, listed=class_list)
    to_grade = grade_class.lessons_to_grade(roster, task)
    _print(console.who_was_found(roster))
    cache = out / ".cache" if out else platformdirs.user_cache_path("coda-mini") / "grades"
    hidden = (*paths, out or cache, *([exercises, exercises.parent] if exercises else []))
    hidden += (class_list,) if class_list else ()
    conditions = Conditions(task, seed, limits, _sandbox(sandbox, hidden))

    removed = []
    try:
        with sole_use_of(out, ".cache", "feedback") if out else nullcontext():
            if out:
                reports.check(out, roster.files)
            with _progress() as progress:
                jobs = jobs or default_jobs(limits.memory)
                results = grade_class.grade(roster, to_grade, conditions, cache, jobs, fresh, progress)
            if out:
                removed = reports.write(results, out)
    except OSError as error:
        raise GradingError(
            f"Could not write {error.filename or 'the results'}: {error.strerror}. "
            "The notebooks graded so far are kept: mend that, and run the same command to go on."
        ) from None
    _print(console.describe(results))
    if removed:
        print(f"\nStudents in the earlier results, but not in these: {len(removed)}. To keep them, give all the work.")
    if out:
        print(f"\nWrote {out / 'grades.csv'}, the gradebook and the feedback. Start at {out / 'summary.html'}.")
    elif len(results.students) > 1:
        print("\nAdd --out DIR for each student's grades and feedback.")
    return all(student.points is not None for student in results.students)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, errors="replace").decode(encoding), flush=True)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _sandbox(wanted: bool, hidden: tuple[Path, ...]) -> Sandbox | None:
    if reason := why_unavailable() if wanted else "--no-sandbox was given":
        _say(
            f"No sandbox: {reason}. The notebooks will run as you, with your files and the network in reach. "
            "That is fine for your own work. For other people's, press Ctrl-C and see docs/instructor/grading.md."
        )
        return None
    return Sandbox(hidden)


@contextmanager
def _progress() -> Iterator[grade_class.Progress]:
    """A bar in a terminal, and a line for each tenth of the way in a log."""
    tenths = set()
    with progress_bar("Grading") as bar:

        def show(done: int, total: int) -> None:
            bar(f"{done} of {total} notebooks", done / total)
            if not sys.stderr.isatty() and 10 * done // total not in tenths:
                tenths.add(10 * done // total)
                _say(f"Grading: {done} of {total} notebooks")

        yield show
