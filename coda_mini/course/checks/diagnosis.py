"""Looks for the cause of a failure that is none of the exercise's known mistakes, by running the answer again."""

import dataclasses
from collections.abc import Callable, Sequence

import torch

from coda_mini.course.checks.addresses import explain_addresses
from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.dependence import explain_dependence
from coda_mini.course.checks.learner_code import is_learners
from coda_mini.course.checks.repair.search import find_slip
from coda_mini.course.checks.verdict import Rejected, Verdict


def diagnose(trials: Sequence[Trial], failed: Trial, verdict: Verdict) -> Verdict:
    """`verdict`, with what more can be shown of why. Evidence takes the place of a hint that only guesses."""
    exercise = failed.exercise
    addresses = _on_wrong_elements(explain_addresses, failed)
    slip = find_slip(trials, failed, verdict.message)
    found = [finding for finding in (addresses, slip) if finding]
    found = found or [finding for finding in [_on_wrong_elements(explain_dependence, failed)] if finding]
    if not found:
        return verdict
    causes, hints = zip(*found, strict=True)
    is_instructors = verdict.cause in exercise.hints and is_learners(exercise.specification)
    still_helps = verdict.cause in ("raised", "inputs_changed") or (verdict.cause == "unwritten" and not slip)
    kept = [verdict.hint] if is_instructors or still_helps else []
    hint = " ".join([*kept, *hints] if verdict.cause == "raised" else [*hints, *kept]).strip()
    return dataclasses.replace(verdict, cause=verdict.cause or causes[0], hint=hint)


def _on_wrong_elements(explain: Callable[[Trial, str], tuple[str, str] | None], trial: Trial) -> tuple[str, str] | None:
    """Applies `explain` to the first wrong part, if that is a tensor of the right shape."""
    try:
        label, *_ = trial.disagreements(trial.want) or [None]
    except Rejected:
        return None
    got, want = trial.got.get(label), trial.want.get(label)
    are_comparable = isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor) and got.shape == want.shape
    if not (label and are_comparable and trial.exercise.form.shows_expected):
        return None
    try:
        return explain(trial, label)
    except Exception:  # an answer or a specification need not work on changed inputs, or have a gradient
        return None
