"""What a check concludes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Status = Literal["passed", "wrong", "unattempted", "fault"]


@dataclass(frozen=True)
class Verdict:
    """The result of one check, as plain text that `dataclasses.asdict` makes ready for JSON.

    A `fault` says nothing about the answer: the exercise, the checker or the machine could not do its part.
    """

    status: Status
    message: str  # what was seen
    cause: str = ""  # a stable name for why, to count by; empty when the check is not sure
    hint: str = ""
    error_map: str = ""

    def __str__(self) -> str:
        hint = f"Hint: {self.hint}" if self.hint else ""
        return "\n\n".join(part for part in (self.message, self.error_map, hint) if part)


class Finding(NamedTuple):
    """A cause that was found by running an answer again."""

    cause: str
    hint: str
    tensors: tuple[str, ...] = ()  # those that a kernel read or wrote in the wrong places


class Rejected(Exception):
    """Ends an evaluation with the answer at fault."""

    def __init__(self, message: str, cause: str, hint: str = "", error_map: str = "") -> None:
        super().__init__(message)
        self.verdict = Verdict("wrong", message, cause, hint, error_map)
