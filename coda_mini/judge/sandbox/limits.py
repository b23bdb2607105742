"""What untrusted code may use, and how it is told that it went too far."""

import signal
from dataclasses import dataclass
from typing import Literal

MB = 10**6


@dataclass(frozen=True)
class Limits:
    seconds: int = 60  # for each request; time spent waiting for a free core does not count
    memory: int = 2000 * MB  # in use by all its processes together
    output: int = 2 * MB  # printed during each request
    files: int = 100 * MB  # in its scratch folder
    processes: int = 32


class Stopped(Exception):
    """The code passed a limit or died. `cause` is time, memory, output, files, processes, input or died."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause

    @property
    def status(self) -> Literal["timeout", "crashed"]:
        return "timeout" if self.cause == "time" else "crashed"


def died(code: int) -> Stopped:
    """For a process's exit status, in which a signal is negative, or lies above 128 as a shell reports it."""
    number = -code if code < 0 else code - 128
    how = signal.strsignal(number) if number in signal.valid_signals() else f"exit status {code}"
    return Stopped("died", f"It ended the Python process ({how}).")
