"""An exercise: its cases, a PyTorch specification, and the mistakes that it can recognise."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from coda_mini.course.checks.answer_forms import Form, Function
from coda_mini.course.checks.call_arguments import Named, call_by_name


@dataclass(frozen=True)
class Mistake:
    """A wrong version of a specification, and what to tell a learner whose values match it."""

    function: Callable[..., Any]
    hint: str

    @property
    def cause(self) -> str:
        return self.function.__name__


@dataclass(eq=False)
class Exercise:
    """Made by `@exercise`. Calling it calls its specification, so one specification can build on another."""

    id: str
    lesson: str
    name: str  # the name that an answer defines
    title: str
    points: int
    form: Form
    specification: Callable[..., Any]
    cases: Sequence[Named]
    inputs: Callable[..., Named] | None
    tolerance: float | Mapping[torch.dtype, float] | None
    overwrites: Sequence[str]
    hints: Mapping[str, str]
    mistakes: list[Mistake] = field(default_factory=list)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.specification(*args, **kwargs)

    def mistake(self, hint: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Registers the decorated function as a known mistake. It is called as the specification is."""

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self.mistakes.append(Mistake(function, hint))
            return function

        return register

    def draw(self, case: Named) -> Named:
        """The inputs of one case, drawn from the random generators as they now stand."""
        return dict(case if self.inputs is None else call_by_name(self.inputs, case))


def run_in_fp64(function: Callable[..., Any], case: Named, inputs: Named) -> Any:
    """Runs a specification or a mistake on fp64 copies of the inputs."""

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad)

    return call_by_name(function, {**case, **tree_map_only(torch.Tensor, widen, inputs)})


def exercise(
    id: str,
    *,
    lesson: str,
    points: int,
    form: Form | None = None,
    cases: Sequence[Named] = ({},),
    inputs: Callable[..., Named] | None = None,
    tolerance: float | Mapping[torch.dtype, float] | None = None,
    overwrites: Sequence[str] = (),
    hints: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., Any]], Exercise]:
    """Makes an exercise of a specification: a function with the answer's name, whose docstring is the title.

    Args:
        id: Never changes, because answered notebooks, progress and grades hold it.
        lesson: The stem of the lesson's notebook.
        form: What sort of thing an answer is. `Function()` if left out.
        cases: Sizes and settings, simplest first: a learner is shown the first case that fails.
        inputs: Makes the answer's arguments, in order, from a case. If left out, they are the case's own values.
        tolerance: The relative error allowed, or one for each dtype. If left out, it follows the inputs' dtype.
        overwrites: The inputs that an answer may change.
        hints: This exercise's own words for any general cause, such as "out_of_bounds".
    """
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", id):
        raise ValueError(f"The exercise id {id!r} must be lower-case words joined by hyphens, such as 'row-scale'.")
    if points <= 0 or not cases:
        raise ValueError(f"Exercise {id!r} has {points} points and {len(cases)} cases; it needs at least one of each.")

    def specify(specification: Callable[..., Any]) -> Exercise:
        name = specification.__name__
        title = (inspect.getdoc(specification) or name).splitlines()[0].rstrip(".")
        return Exercise(
            id=id,
            lesson=lesson,
            name=name,
            title=title,
            points=points,
            form=form or Function(),
            specification=specification,
            cases=cases,
            inputs=inputs,
            tolerance=tolerance,
            overwrites=overwrites,
            hints=hints or {},
        )

    return specify
