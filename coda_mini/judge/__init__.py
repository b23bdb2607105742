"""Judging other people's code: grading notebooks, verifying a kernel, and searching for a fast one."""
