"""Judges a candidate kernel for a task: right on fresh, ragged and extreme inputs, then how fast. docs/verifying.md."""

from coda_mini.judge.verifier.report import Report, ranking
from coda_mini.judge.verifier.task import TaskError
from coda_mini.judge.verifier.verify_candidates import verify, verify_many

__all__ = ["Report", "TaskError", "ranking", "verify", "verify_many"]
