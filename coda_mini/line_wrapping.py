"""Keeping the words and numbers of a message whole in a notebook.

JupyterLab breaks a long line of output at any character. The course's own JupyterLab has a style that breaks it
between words, at the window's edge, and says so in the environment. For any other, lines are wrapped here, to fit a
small window.
"""

import os
import textwrap

SOFT_WRAP = "CODA_MINI_SOFT_WRAP"
COLUMNS = 72  # fit in a window of 1024 pixels, beside the file browser


def wrapped(message: str) -> str:
    """The message as a notebook should be given it. Indented lines are code or diagrams, and are left as they are."""
    if os.environ.get(SOFT_WRAP):
        return message
    return "\n".join(
        line if line.startswith(" ") else textwrap.fill(line, COLUMNS, break_long_words=False, break_on_hyphens=False)
        for line in message.split("\n")
    )
