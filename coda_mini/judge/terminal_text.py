"""Printing text that untrusted code had a hand in."""


def printable(text: str) -> str:
    """A message can quote a student's or a candidate's own text, which must not drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
