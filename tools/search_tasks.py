"""Search every shipped task with no model, and print the table for docs/library/search.md.

python -m tools.search_tasks --out build/searches --at-once 3
"""

import argparse
import functools
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from coda_mini.files import write_atomically
from coda_mini.judge.search import search
from coda_mini.judge.search.log import WINNER, Search, candidate_file
from coda_mini.judge.verifier import Report, verify_many
from coda_mini.judge.verifier.task import shipped

COLUMNS = ["Task", "ms", "÷ torch.compile", "÷ floor", "Unfused ÷ floor", "Launches", "Error", "Proposals"]


def say(start: float, task: str, line: str) -> None:
    print(f"{time.time() - start:4.0f} s  {task}  {line}\n", end="", file=sys.stderr, flush=True)


def measure(task: str, result: Search) -> list[Report]:
    """The winner and the unfused start once more, now that no other search is using the card."""
    if not result.winner:
        return []
    reports = list(verify_many(task, [result.folder / WINNER, candidate_file(result, 1)]))
    write_atomically(result.folder / "measured.jsonl", "".join(json.dumps(one.as_dict()) + "\n" for one in reports))
    return reports


def row(result: Search, reports: list[Report]) -> list[str]:
    def ratio(report: Report, peer: str) -> str:
        return f"{report.ms['candidate'] / report.ms[peer]:.2f}" if peer in report.ms else "–"

    if reports and reports[0].accepted:
        winner, unfused = reports
        times = [ratio(winner, "compile"), ratio(winner, "floor"), ratio(unfused, "floor")]
        ms = f"{winner.ms['candidate']:.3f}" if winner.ms else "–"
        cells = [ms, *times, str(winner.launches), f"{winner.error:.1e}"]
    else:
        cells = [f"rejected: {reports[0].reason}" if reports else "no winner", *["–"] * 5]
    return [f"`{result.task}`", *cells, str(len(result.attempts))]


def table(measured: list[tuple[Search, list[Report]]]) -> str:
    rows = [COLUMNS, ["---"] * len(COLUMNS), *(row(*pair) for pair in measured)]
    card = next((report.card for _, reports in measured for report in reports if report.card), "No GPU")
    versions = ", ".join(f"{name} {version}" for name, version in measured[0][0].setup["versions"].items())
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + f"\n{card}; {versions}.\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=shipped(), help="by default every shipped task")
    parser.add_argument("--out", type=Path, required=True, help="for the logs, the winners and table.md")
    parser.add_argument("--at-once", type=int, default=1, help="searches side by side: quicker, but noisier choices")
    arguments, start = parser.parse_args(), time.time()

    # Processes, because PyTorch's random generator belongs to all of a process's threads.
    with ProcessPoolExecutor(arguments.at_once, multiprocessing.get_context("spawn")) as pool:
        futures = {
            task: pool.submit(search, task, out=arguments.out, progress=functools.partial(say, start, task))
            for task in arguments.tasks
        }
    measured = []
    for task, future in futures.items():
        if error := future.exception():  # the other searches' results are still worth having
            say(start, task, f"failed. {type(error).__name__}: {error}")
            continue
        measured.append((future.result(), measure(task, future.result())))
        write_atomically(arguments.out / "table.md", table(measured))
        say(start, task, " | ".join(row(*measured[-1])))
    print(table(measured) if measured else "", end="")
    sys.exit(int(sum(bool(reports and reports[0].accepted) for _, reports in measured) < len(futures)))


if __name__ == "__main__":
    main()
