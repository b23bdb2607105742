"""A tiny course, for testing the machinery apart from the real lessons."""

from coda_mini.workshop import notebook_io, stubs

NAME = "01_sample.ipynb"


def cell(source, *tags, kind="code"):
    made = {"cell_type": kind, "id": f"c{abs(hash(source))}", "metadata": {"tags": list(tags)}, "source": source}
    if kind == "code":
        made.update(outputs=[], execution_count=None)
    return made


def notebook(*cells):
    return {"cells": list(cells), "metadata": {}, "nbformat": 4, "nbformat_minor": 5}


def solutions():
    double = "def double(x):\n    ### BEGIN SOLUTION\n    return 2 * x\n    ### END SOLUTION"
    size = "### BEGIN SOLUTION\nsize = 42\n### STUB: size = ...\n### END SOLUTION"
    return notebook(
        cell("# Größe: γ", kind="markdown"),
        cell(double, "answer"),
        cell('coda.check("doubling", double)', "check"),
        cell("Because two is two.", "solution", kind="markdown"),
        cell(size, "answer"),
        cell('coda.check("sizing", size)', "check"),
    )


def write_course(folder):
    notebook_io.write(folder / "lessons" / "00_start_here.ipynb", notebook(cell("# Start", kind="markdown")))
    notebook_io.write(folder / "solutions" / NAME, solutions())
    stubs.regenerate(folder / "solutions" / NAME, folder / "exercises" / NAME)
    return folder


def edit(path, old, new):
    edited = notebook_io.read(path)
    assert any(old in each["source"] for each in edited["cells"])
    for each in edited["cells"]:
        each["source"] = each["source"].replace(old, new)
    notebook_io.write(path, edited)
