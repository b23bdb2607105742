"""What grading concludes."""

from dataclasses import dataclass, field

FORMAT = 1  # of a folder of results, and of the cache
STATUSES = ("passed", "wrong", "unattempted", "timeout", "crashed", "unreadable")
UNGRADED = ""  # a fault in the grader is no status of the student's


class GradingError(ValueError):
    """Grading cannot go on as asked. The message says what to do."""


@dataclass(frozen=True)
class Outcome:
    status: str
    message: str
    cause: str = ""
    hint: str = ""
    error_map: str = ""
    code: str = ""  # the answer that was judged


@dataclass(frozen=True)
class Grade:
    exercise: str
    title: str
    lesson: str
    max_points: int
    file: str
    outcome: Outcome

    @property
    def points(self) -> int | None:
        return None if self.outcome.status == UNGRADED else self.max_points * (self.outcome.status == "passed")


@dataclass
class Student:
    name: str
    grades: list[Grade] = field(default_factory=list)  # every student has the same exercises, in the same order
    notes: list[str] = field(default_factory=list)

    @property
    def points(self) -> int | None:
        """None while any exercise is ungraded, because a partial total would pass for a low one."""
        points = [grade.points for grade in self.grades]
        return None if None in points else sum(filter(None, points))

    @property
    def max_points(self) -> int:
        return sum(grade.max_points for grade in self.grades)


@dataclass(frozen=True)
class Results:
    students: list[Student]
    notes: list[str]  # about files that are nobody's
    settings: dict[str, object]  # what a second grader would need to get the same grades
    ran: int  # notebooks run now
    reused: int  # notebooks whose grades were already known
