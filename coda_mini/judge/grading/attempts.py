"""Chooses among one student's files for one lesson."""

from collections.abc import Callable, Sequence
from typing import Any

from coda_mini.judge.grading.students import names
from coda_mini.judge.grading.students.platforms import Uploads, upload_of
from coda_mini.judge.grading.submitted_file import Submission


def choose(files: Sequence[Submission], uploads: Uploads) -> tuple[Submission, str]:
    """The file to grade, and a note that says why if there were others."""
    if len(files) == 1:
        return files[0], ""
    best, reason = list(files), "it was given last"
    for why, rule in _rules(files, uploads).items():
        values = {file: rule(file) for file in best}
        if None not in values.values() and len(set(values.values())) > 1:
            highest = max(values.values())
            best, reason = [file for file in best if values[file] == highest], why
    chosen = best[-1]
    passed_over = ", ".join(file.name for file in files if file is not chosen)
    return chosen, f"Graded {chosen.name}, because {reason}. Passed over for the same work: {passed_over}."


def _rules(files: Sequence[Submission], uploads: Uploads) -> dict[str, Callable[[Submission], Any]]:
    """Each rule in turn keeps the files with the highest value. It is skipped if one of them has no value."""

    def date(file: Submission) -> str | None:
        upload = upload_of(file, uploads)
        return upload.time if upload else names.date_in(file.name)

    def upload_number(file: Submission) -> int | None:
        upload = upload_of(file, uploads)
        return upload.number if upload else None

    def copy_number(file: Submission) -> int:
        """Of the file, or of the zip that it came in."""
        zips = [part for part in file.parts if part.lower().endswith(".zip")]
        others = [part for other in files for part in other.parts]
        return max(names.copy_number(name, others) for name in (file.parts[-1], *zips))

    return {
        "it can be read": lambda file: not file.problem,
        "it has answers": lambda file: file.has_answers,
        "the date in its name is the latest": date,
        "it was uploaded last": upload_number,
        "it has the highest version number": lambda file: names.version_number(file.name),
        "it has the highest copy number": copy_number,
        "it was changed last": lambda file: file.modified,
        "its name sorts last": lambda file: file.name,
    }
