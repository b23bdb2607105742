"""Changes one input at a time, and compares what moves in the answer's result with what moves in the right one."""

import inspect
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.regions import describe_region
from coda_mini.course.checks.reruns import changes_from
from coda_mini.course.checks.verdict import Finding


def explain_dependence(trial: Trial) -> Finding | None:
    """An input that the first wrong part of the result ignores, or takes to the wrong places."""
    label = trial.wrong_part
    if label is None or not _inputs_are_independent(trial):
        return None
    ignored, unwanted = [], []
    for name, value in trial.inputs.items():
        if (changed := _changed(value)) is not None:
            yours, right = changes_from(trial, {**trial.inputs, name: changed}, label)
            ignored += [name] if right.any() and not yours.any() else []
            unwanted += [name] if yours.any() and not right.any() else []
    if ignored and len(ignored) < len(trial.inputs):
        names = " or ".join(f"`{name}`" for name in ignored)
        return Finding(
            "input_ignored", f"Your {label} stays the same whatever {names} holds, and the right one does not."
        )
    for name in unwanted:
        return Finding(
            "input_misplaced", f"Your {label} changes with `{name}`, and the right one does not depend on it."
        )
    for name, value in trial.inputs.items():
        if isinstance(value, Tensor) and value.is_floating_point() and (hint := _misplaced(trial, name, label)):
            return Finding("input_misplaced", hint)
    return None


def _inputs_are_independent(trial: Trial) -> bool:
    """Whether the answer gets the very inputs that the specification does.

    If not, some are made from others, and a right answer may use either.
    """
    parameters = inspect.signature(trial.exercise.specification).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return getattr(trial.exercise.form, "call", None) is None and (takes_all or set(trial.inputs) <= set(parameters))


def _changed(value: Any) -> Any:
    """Other values of the same sort and range. None where that is not known, as for a whole number that is a size."""
    if isinstance(value, float):
        return value * 1.5
    if isinstance(value, Tensor):
        return value * 1.5 if value.is_floating_point() else value.flatten().roll(1).view_as(value)
    if isinstance(value, tuple) and all(isinstance(part, Tensor) for part in value):
        return tuple(map(_changed, value))
    return None


def _misplaced(trial: Trial, name: str, label: str) -> str | None:
    value = trial.inputs[name]
    if value.numel() < 2 or trial.got[label].numel() < 2:
        return None
    one = torch.zeros_like(value, dtype=torch.bool)
    one[tuple(min(size - 1, 3 + 2 * axis) for axis, size in enumerate(value.shape))] = True  # off the diagonal
    yours, right = changes_from(trial, {**trial.inputs, name: torch.where(one, 2 * value + 3, value)}, label)
    # A ReLU or a rounding hides some changes, so one region only has to lie well outside the other.
    if right.any() and (yours & ~right).sum() > yours.sum() / 3 > 0:
        should, does = describe_region(label, right), describe_region(label, yours)
        return f"{describe_region(name, one)} should reach {should}. In your result, it reaches {does}."
    return None
