"""Whose work each file is: from a class list if there is one, and otherwise from the whole set of file names."""
