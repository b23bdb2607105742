"""Looks for the cause of a failure that is none of the exercise's known mistakes, by running the answer again."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from coda_mini.course.checks.addresses import explain_addresses
from coda_mini.course.checks.case_run import Trial
from coda_mini.course.checks.dependence import explain_dependence
from coda_mini.course.checks.learner_code import is_learners
from coda_mini.course.checks.repair.candidates import Clues
from coda_mini.course.checks.repair.search import find_slip
from coda_mini.course.checks.verdict import Finding, Verdict


def diagnose(trials: Sequence[Trial], failed: Trial, verdict: Verdict) -> Verdict:
    """`verdict`, with what more can be shown of why. Evidence takes the place of a hint that only guesses."""
    exercise = failed.exercise
    if not exercise.form.shows_expected:
        return verdict
    addresses = _attempt(explain_addresses, failed)
    is_addressing = None if verdict.cause == "raised" else bool(addresses) or verdict.cause == "out_of_bounds"
    clues = Clues(verdict.message, is_addressing, addresses.tensors if addresses else (), failed is not trials[0])
    slip = _attempt(find_slip, trials, failed, clues)
    dependence = None if addresses or slip else _attempt(explain_dependence, failed)
    findings = [finding for finding in (addresses, slip, dependence) if finding]
    if not findings:
        return verdict

    hints = [finding.hint for finding in findings]
    if verdict.cause in ("raised", "inputs_changed"):  # these hints say why, and the slip says where
        hints.insert(0, verdict.hint)
    elif verdict.cause in exercise.hints and (is_learners(exercise.specification) or not slip):
        hints.append(verdict.hint)  # an instructor's own words are always kept
    elif verdict.cause in ("unwritten", "one_tile", "edge_tile") and not slip:
        hints.append(verdict.hint)
    return dataclasses.replace(verdict, cause=verdict.cause or findings[0].cause, hint=" ".join(hints).strip())


def _attempt(explain: Callable[..., Finding | None], *arguments: Any) -> Finding | None:
    """An answer or a specification need not work on changed inputs, and a lost hint must not cost the verdict."""
    try:
        return explain(*arguments)
    except Exception:
        return None
