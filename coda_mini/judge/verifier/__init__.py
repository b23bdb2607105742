"""Judges a candidate kernel for a task: right on fresh, ragged and extreme inputs, then how fast. docs/verifying.md."""

from coda_mini.judge.verifier.judging import verify, verify_many
from coda_mini.judge.verifier.report import Report, ranking
from coda_mini.judge.verifier.task import TaskError

__all__ = ["Report", "TaskError", "ranking", "verify", "verify_many"]
