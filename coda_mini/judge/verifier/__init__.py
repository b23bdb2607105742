"""Judges a candidate kernel for a task. See docs/verifying.md."""
