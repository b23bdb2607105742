"""Runs in the runner's child: drives one notebook kernel through nbval, a piece of code at a time."""

import queue
import secrets
import sys
from typing import Any

from nbval.kernel import CURRENT_ENV_KERNEL_NAME, RunningKernel

from coda_mini.judge.sandbox.limits import died

_CHECKER = "coda_mini.judge.grading.in_kernel_checker"
# The checker's name in the kernel, and the key of its verdicts, so that printed text cannot pass for a verdict.
_TOKEN = f"_{secrets.token_hex(12)}"
_kernel: RunningKernel


def start(**settings: Any) -> str | None:
    """Starts the kernel, and a checker in it. Returns the error, if there is one."""
    global _kernel
    _kernel = RunningKernel(CURRENT_ENV_KERNEL_NAME, startup_timeout=3600)  # the runner keeps the time
    return run(f"__import__({_CHECKER!r}, fromlist=['install']).install({_TOKEN!r}, **{settings!r})")


def run(source: str) -> str | None:
    """Runs the learner's code. Returns the error, if it raises one."""
    return _execute(source).get("error")


def check(id: str) -> dict[str, Any]:
    """The checker's `verdict`, or else the `error` that came in its place."""
    return _execute(f"{_TOKEN}.check({id!r})")


def _execute(source: str) -> dict[str, Any]:
    request = _kernel.execute_cell_input(source, allow_stdin=False)
    outcome: dict[str, Any] = {}
    while True:
        try:
            message = _kernel.get_message("iopub", timeout=0.2)
        except queue.Empty:
            if not _kernel.is_alive():  # nbval alone would notice only at its timeout
                raise died(_kernel.km.provisioner.process.returncode) from None
            continue
        kind, content = message["msg_type"], message["content"]
        ours = message["parent_header"].get("msg_id") == request
        if ours and kind == "status" and content["execution_state"] == "idle":
            return outcome
        if ours and kind == "error":
            outcome["error"] = f"{content['ename']}: {content['evalue']}"[:2000]
        elif ours and kind == "display_data" and _TOKEN in content["metadata"]:
            outcome["verdict"] = content["metadata"][_TOKEN]
        elif kind in ("stream", "display_data", "update_display_data", "execute_result"):
            sys.stderr.write(str(content.get("text") or content.get("data")))  # for the runner to count
