"""Judges whether a candidate kernel is right, and then how fast it is. See docs/library/verifying.md."""

from coda_mini.judge.verifier.report import Report, ranking
from coda_mini.judge.verifier.task import TaskError
from coda_mini.judge.verifier.verify_candidates import verify, verify_many

__all__ = ["Report", "TaskError", "ranking", "verify", "verify_many"]
