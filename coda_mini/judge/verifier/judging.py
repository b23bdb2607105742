"""The order of events: start a child for each candidate, check them side by side, then time them one at a time."""

import dataclasses
import math
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
import torch

from coda_mini.course.checks.verdict import Rejected
from coda_mini.judge.limits import MB, Limits, Stopped
from coda_mini.judge.runner import Child, Fault
from coda_mini.judge.sandbox import Sandbox, why_unavailable
from coda_mini.judge.verifier import rules
from coda_mini.judge.verifier.cases import ORDINARY, RAGGED_ROWS, Case
from coda_mini.judge.verifier.exam import Exam
from coda_mini.judge.verifier.report import Report
from coda_mini.judge.verifier.task import Task, TaskError, find, read_source
from coda_mini.measure.turns import turn

SLOW_SECONDS = 300  # for what is not the candidate's doing: starting Python, and torch.compile
CUDA_MEMORY = 6000 * MB  # what CUDA's libraries and torch.compile may hold, on top of the candidate's limit
_REASONS = {"time": "timeout", "died": "crashed", "output": "limit", "files": "limit", "processes": "limit"}


def verify(task: Task | str | Path, candidate: str | Path, **options: Any) -> Report:
    """Judges the file `candidate` on a shipped task or a task's file. The options are those of `verify_many`."""
    [report] = verify_many(task, [candidate], **options)
    return report


def verify_many(
    task: Task | str | Path,
    candidates: Iterable[str | Path],
    *,
    peers: bool = True,
    seed: int | None = None,
    limits: Limits = Limits(),  # noqa: B008  (it is frozen)
    sandbox: bool = True,
    device: str | None = None,
) -> Iterator[Report]:
    """A report for each file, in order. Raises TaskError for a bad task or path, and Fault if the machine fails.

    peers: also time torch.compile, which takes a while to compile.
    seed: by default a new one, so that no candidate can know its inputs.
    sandbox: run candidates under bubblewrap, where it works.
    device: "cpu" or "cuda". By default the GPU, if there is one.
    """
    task, paths = find(task), [Path(candidate) for candidate in candidates]
    if missing := [path for path in paths if not os.path.isfile(path)]:
        raise TaskError(f"There is no file {str(missing[0])[:200]!r}. A candidate is a Python file.")
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    if (device := device or devices[-1]) not in devices:
        raise TaskError(f"The device must be {' or '.join(devices)} on this machine, not {device!r}.")
    if gpu := device == "cuda":
        limits = dataclasses.replace(limits, memory=limits.memory + CUDA_MEMORY, files=10 * limits.files)
    box = Sandbox() if sandbox and not why_unavailable() else None
    jobs, exam = _jobs(limits, gpu), None
    for first in range(0, len(paths), jobs):
        batch, cancel = paths[first : first + jobs], threading.Event()
        with ExitStack() as stack:
            child = lambda: Child(f"{__package__}.worker", limits, box, _environment(box), cancel, gpu)  # noqa: B023, E731
            children = [stack.enter_context(child()) for _ in batch]
            # The children import torch meanwhile.
            exam = exam or Exam(task, secrets.randbits(32) if seed is None else seed, device)
            sittings = [_Sitting(exam, path, child, peers) for path, child in zip(batch, children, strict=True)]
            pool = stack.enter_context(ThreadPoolExecutor(jobs))
            stack.callback(cancel.set)  # on Ctrl-C, or the pool would wait for its threads
            list(pool.map(_Sitting.check, sittings))
            reports = [sitting.finish() for sitting in sittings]
        yield from reports


def _jobs(limits: Limits, gpu: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    room = [cores, psutil.virtual_memory().available // limits.memory]
    if gpu:
        room.append(torch.cuda.mem_get_info()[0] // (6000 * MB))
    return max(1, min(room))


def _environment(sandbox: Sandbox | None) -> dict[str, str]:
    """With no sandbox, the user's caches of compiled kernels are in reach anyway, and they save most of the time."""
    caches = {"TRITON_CACHE_DIR": "cache", "TORCHINDUCTOR_CACHE_DIR": "inductor"}
    shared = {name: os.environ.get(name) or str(Path.home() / ".triton" / folder) for name, folder in caches.items()}
    return {"TORCHINDUCTOR_COMPILE_THREADS": "1", **({} if sandbox else shared)}  # or it forks a process a core


class _Sitting:
    """One candidate's way through an exam."""

    def __init__(self, exam: Exam, path: Path, child: Child, peers: bool) -> None:
        self.exam, self.path, self.child, self.peers = exam, path, child, peers
        self.gpu = torch.cuda.get_device_properties(torch.cuda.current_device()) if exam.device == "cuda" else None
        self.rejection: tuple[str, str] | None = None
        self.case: Case | None = None  # the one in progress
        self.card: dict[str, int] = {}
        self.figures: dict[str, Any] = {"error": 0.0}
        self.notes = list(exam.notes)

    def check(self) -> None:
        with self._noting_rejection():
            try:
                source = read_source(self.path)
            except SyntaxError as error:
                raise Rejected(f"SyntaxError: {error}\n    {(error.text or '').strip()[:200]}", "syntax") from None
            self._start()
            self._ask("load", source=source)
            truths = [truth for truth in self.exam.truths if truth.case.kind != "timed"]
            if self.gpu:
                self.notes += self._ask(
                    "check_bounds", next(t.case for t in truths if t.case.sizes["rows"] == RAGGED_ROWS)
                )
            for truth in truths:
                seen = self._ask("run", truth.case)
                error = rules.check_values(seen, truth)
                if truth.case.kind != "unwatched":
                    rules.check_work(seen, truth, self.exam.grows)
                if truth.case.kind in ORDINARY and truth.case.sizes["rows"] > 1:
                    self.figures["error"] = max(self.figures["error"], error)
                if truth.case.kind == "repeated":  # by now, nothing is being tuned or set up
                    self.figures |= {"launches": seen["launches"], "bytes": seen["bytes"], "size": truth.case.size}
            self._inspect(truths[0].case)
            if self.gpu:
                self.notes += self._ask("prepare_peers", seconds=SLOW_SECONDS, compiled=self.peers)

    def _start(self) -> None:
        exam = self.exam
        try:
            ready = self.child.call(
                "start", SLOW_SECONDS, task=exam.task.source, device=exam.device, case=exam.truths[0].case
            )
        except Stopped as stopped:
            advice = " If it cannot reach the GPU from the sandbox, see docs/verifying.md." * bool(self.gpu)
            raise Fault(f"The verifier's child did not start. {stopped}{advice}\n{self._last_words()}") from None
        if "failure" in ready:
            raise TaskError(f"The task must run by itself in an empty folder. There it gave {ready['failure']}")
        if not math.isclose(ready["fingerprint"], exam.fingerprint, rel_tol=1e-6):
            raise TaskError("make_inputs gave other values from the same seed. Draw them from torch's own generator.")
        self.card = ready["card"]

    def _inspect(self, case: Case) -> None:
        kernels = self.figures["kernels"] = self._ask("inspect", case)
        for figure in ("registers", "spills"):
            self.figures[figure] = max((kernel[figure] for kernel in kernels), default=None)
        if not self.gpu:
            self.notes.append("It ran in the CPU interpreter. Registers and spills are from compiling it for sm_90.")

    def _time(self, gpu: Any) -> None:
        truth = self.exam.truths[-1]
        with turn(str(gpu.uuid), lambda _: None):  # the child has a temporary folder, and so a lock, of its own
            seen = self._ask("time", truth.case, duration=1.0 if self.peers else 0.25)
        rules.check_values(seen, truth)
        card = self.card | {"major": gpu.major, "l2_bytes": gpu.L2_cache_size}
        rules.check_time(seen["ms"]["candidate"], rules.least_ms(self.exam.truths[-2].work, card))
        self.figures["ms"] = {name: round(ms, 6) for name, ms in seen["ms"].items()}
        self.notes += seen["notes"]

    def finish(self) -> Report:
        if self.gpu and not self.rejection:
            with self._noting_rejection():
                self._time(self.gpu)
        exam = self.exam
        about: dict[str, Any] = {"candidate": str(self.path), "task_digest": exam.digest, "seed": exam.seed}
        about["card"] = self.gpu.name if self.gpu else None
        if self.rejection:
            return Report(exam.task.name, False, *self.rejection, **about)
        message = f"Right in all {len(exam.truths)} cases: fresh, ragged and extreme."
        return Report(exam.task.name, True, None, message, notes=self.notes, **about, **self.figures)

    def _ask(self, method: str, case: Case | None = None, seconds: float | None = None, **arguments: Any) -> Any:
        self.case = case if method != "inspect" else None
        return self.child.call("ask", seconds, method=method, **arguments, **({"case": case} if case else {}))

    def _last_words(self) -> str:
        return self.child.printed.decode(errors="replace")[-600:].strip()

    @contextmanager
    def _noting_rejection(self) -> Iterator[None]:
        try:
            yield
            return
        except Rejected as rejected:
            reason, message = rejected.verdict.cause, rejected.verdict.message
        except Stopped as stopped:
            reason, message = _REASONS.get(stopped.cause, stopped.cause), str(stopped)
            if stopped.cause == "died":
                message += f"\n{self._last_words()}"
        self.rejection = reason, (f"On {self.case}:\n" * bool(self.case) + message).strip()
