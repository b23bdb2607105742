"""Finds the slip in a wrong answer by trying small edits to it, until one gives the right values in every case."""
