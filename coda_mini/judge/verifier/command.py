"""`coda-mini verify`: judge files, read saved reports, and print the results."""

import json
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coda_mini.judge.sandbox.runner import Fault
from coda_mini.judge.terminal_text import printable
from coda_mini.judge.verifier.report import NOT_JUDGED, Report, ranking
from coda_mini.judge.verifier.task import LONGEST, Task, TaskError, find
from coda_mini.judge.verifier.verify_candidates import sandbox_warning, verify_many

ACCEPTED, REJECTED, NO_VERDICT = 0, 1, 2


def run(name: str, files: Sequence[Path], *, as_json: bool, sandbox: bool, **options: Any) -> int:
    """Returns the exit status. `options` are those of `verify_many`."""
    try:
        task = find(name)
        saved = [file for file in files if file.suffix.lower() in (".json", ".jsonl")]
        reports = [report for file in saved for report in _read(file, task)]
        candidates = [file for file in files if file not in saved]
        if candidates and (warning := sandbox_warning(sandbox)):
            _say(warning)
        for report in verify_many(task, candidates, sandbox=sandbox, **options):
            reports.append(report)
            if not as_json:
                print(report, end="\n\n" if len(files) > 1 else "\n", flush=True)
    except (TaskError, Fault, OSError) as error:
        _say(str(error))
        return NO_VERDICT
    except Exception:  # left to Python, it would exit with the status of a rejection
        traceback.print_exc()
        return NO_VERDICT
    if as_json:
        print(*(json.dumps(report.as_dict()) for report in reports), sep="\n")
    elif len(reports) > 1:
        print(ranking(reports))
    elif saved:
        print(reports[0])
    if any(report.reason == NOT_JUDGED for report in reports):
        return NO_VERDICT
    return ACCEPTED if all(report.accepted for report in reports) else REJECTED


def _read(file: Path, task: Task) -> list[Report]:
    """The reports in a file, one after another, even if a tool has indented them or a shell re-encoded them."""
    reports: list[Report] = []
    try:
        if file.stat().st_size > 10 * LONGEST:
            raise ValueError(f"it is longer than {10 * LONGEST:,} bytes")
        content = file.read_bytes()
        text = content.decode(json.detect_encoding(content))
        while (text := text.lstrip()) or not reports:
            value, end = json.JSONDecoder().raw_decode(text)
            reports.append(Report.from_dict(value))
            text = text[end:]
    except (ValueError, RecursionError) as error:
        raise TaskError(f"{file} cannot be read as a saved report: {error}.") from None
    if others := {report.task for report in reports} - {task.name}:
        raise TaskError(f"{file} holds a report on the task {min(others)}, not on {task.name}.")
    return reports


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
