"""What a language model is asked: the epilogue reference, the task, and how its last answers fared."""

import re

from coda_mini.judge.search.proposals import Attempt
from coda_mini.judge.verifier.task import Task
from coda_mini.paths import SOURCE

REFERENCE = SOURCE / "docs" / "epilogues.md"
LONGEST_SOURCE, LONGEST_MESSAGE = 8000, 2000  # characters of an earlier attempt, so that the question stays bounded

RULES = """\
# What to write

Write a Python file that defines `candidate`, with the arguments and results of the task's `reference`.

- Do the work in `coda.gemm` with epilogues, or in your own Triton kernels. PyTorch may copy, prepare weights and work
  on vectors between kernels. It may not multiply matrices, or do arithmetic on a tensor as large as the activations.
- The file stands alone: import what you use, and copy the constants that you need from the task.
- It is checked against `reference` in fp64, on fresh inputs, with ragged sizes and extreme values. Leave the inputs
  unchanged, and keep nothing from one call to the next.
- Of two right answers the faster wins, so use few launches and move few bytes.

Reply with the whole file in one ```python block. Begin it with a one-line docstring that says what is new in it."""


def question(task: Task, beam: list[Attempt], last_round: list[Attempt], *, with_code: bool = True) -> str:
    """It stands alone, with no earlier turns, so it does not grow as the search goes on."""
    parts = [REFERENCE.read_text(encoding="utf-8").strip(), f"# The task: {task.name}", _fenced(task.source)]
    for best in beam[:1]:
        parts += ["# The best answer so far", _describe(best, with_code)]
    for attempt in last_round[-2:]:
        if attempt not in beam[:1]:
            parts += ["# Your last answer", _describe(attempt, with_code)]
    return "\n\n".join([*parts, RULES])


def _describe(attempt: Attempt, with_code: bool) -> str:
    report = attempt.report
    lines = [_fenced(_shortened(attempt.proposal.source, LONGEST_SOURCE))] if with_code else []
    lines.append(attempt.proposal.note)
    if not report.accepted:
        return "\n".join([*lines, f"Rejected ({report.reason}): {_shortened(report.message, LONGEST_MESSAGE)}"])
    figures = {name: getattr(report, name) for name in ("error", "launches", "bytes", "registers", "spills")}
    figures |= {f"{name} ms": ms for name, ms in report.ms.items()}
    shown = (f"{name} {x:{'.3g' if isinstance(x, float) else ''}}" for name, x in figures.items() if x is not None)
    aim = "its time towards the floor, which is that of the bare GEMMs" if report.ms else "its bytes and launches"
    return "\n".join([*lines, f"Accepted: {', '.join(shown)}. Lower {aim}."])


def _fenced(source: str) -> str:
    fence = max(["``", *re.findall("`+", source)], key=len) + "`"  # longer than any inside
    return f"{fence}python\n{source.strip()}\n{fence}"


def _shortened(text: str, most: int) -> str:
    """The middle goes, since a traceback says the most at its end."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[...]\n{text[-most // 2 :]}"
