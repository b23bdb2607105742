"""Times `coda-mini grade` on classes of several sizes: `python -m tools.time_grading 04 30`, or `... 02 30 300`.

Every student hands in the lesson's solutions, with a comment of their own so that no result can be reused.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from coda_mini.workshop import course_copy, notebook_io


def write_class(solutions: Path, students: int, folder: Path) -> None:
    for number in range(students):
        notebook = notebook_io.read(solutions)
        next(cell for cell in notebook["cells"] if cell["cell_type"] == "code")["source"] += f"\n# {number}"
        notebook_io.write(folder / f"student{number}" / solutions.name, notebook)


def measure(solutions: Path, students: int) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        submissions, results = Path(temporary, "submissions"), Path(temporary, "results")
        write_class(solutions, students, submissions)
        command = [sys.executable, "-m", "coda_mini", "grade", str(submissions), "--out", str(results)]
        started, before = time.monotonic(), _children_cpu()
        grader = psutil.Popen(command, stdout=subprocess.DEVNULL)
        own, together, loads = 0, 0, []
        cpu: dict[psutil.Process, float] = {}
        while grader.poll() is None:
            with suppress(psutil.Error):
                family = [grader, *grader.children(recursive=True)]
                sizes = [process.memory_info().rss for process in family]
                own, together = max(own, sizes[0]), max(together, sum(sizes))
                # A killed sandbox reports its time to nobody, so it is read while it runs.
                cpu |= {process: sum(process.cpu_times()[:2]) for process in family[1:]}
            loads.append(os.getloadavg()[0])
            time.sleep(0.2)
        wall, grader_cpu = time.monotonic() - started, _children_cpu() - before
        with (results / "grades.csv").open(newline="") as file:
            statuses = [row["status"] for row in csv.DictReader(file)]
    return (
        f"{students} x {solutions.stem}: {statuses.count('passed')} of {len(statuses)} passed, {wall:.0f} s wall, "
        f"{grader_cpu + sum(cpu.values()):.0f} s CPU, peak {own / 1e6:.0f} MB in the grader and "
        f"{together / 1e6:.0f} MB in all, mean load {sum(loads) / len(loads):.1f} on {os.cpu_count()} cores"
    )


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "lesson", choices=sorted(path.name[:2] for path in course_copy.SOURCE.glob("solutions/*.ipynb"))
    )
    parser.add_argument("students", type=int, nargs="+")
    arguments = parser.parse_args()
    for students in arguments.students:
        print(measure(next(course_copy.SOURCE.glob(f"solutions/{arguments.lesson}_*.ipynb")), students), flush=True)


if __name__ == "__main__":
    main()
