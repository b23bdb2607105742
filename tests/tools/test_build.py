import nbformat
import pytest

from coda_mini.course.figures.widget_snapshot import WIDGET_VIEW
from coda_mini.workshop import notebook_io

pytest.importorskip("jupytext")

from tools import build, outputs

SCRIPT = """
# %% slide [markdown]
# # Title

# %% skip
import sys

import ipywidgets
from tqdm import tqdm

print(object(), ipywidgets.__file__, file=sys.stdout)
for _ in tqdm(range(3)): pass
ipywidgets.IntSlider()

# %% answer
### BEGIN SOLUTION
size = 42
### STUB: size = ...
### END SOLUTION

# %% check
def check(*_): pass
check("sizing", size)
"""


def test_a_script_becomes_a_clean_notebook_and_its_exercises_the_same_each_time(tmp_path):
    script, path = tmp_path / "draft.py", tmp_path / "solutions" / "01_sample.ipynb"
    script.write_text(SCRIPT.lstrip())
    build.build(path, script, run=True)
    first, exercises = path.read_bytes(), tmp_path / "exercises" / path.name

    title, code, *_ = notebook_io.read(path)["cells"]
    assert title["metadata"] == {"slideshow": {"slide_type": "slide"}}
    assert [output["text"] for output in code["outputs"]] == [["<object object> ipywidgets/__init__.py\n"]]
    assert notebook_io.read(exercises)["cells"][2]["source"] == "size = ..."
    for each in (path, exercises):
        nbformat.validate(nbformat.read(each, as_version=4))

    build.build(path, None, run=True)
    assert path.read_bytes() == first


def test_a_widget_is_stored_as_its_picture():
    picture = {"image/png": "AAAA", "text/plain": ["Box()"]}
    live = {"output_type": "display_data", "data": {WIDGET_VIEW: {}, "image/png": "AAAA", "text/plain": "Box()"}}
    note, still = outputs.clean([live])
    assert "Run the cell" in note["data"]["text/markdown"][0]
    assert still == {"output_type": "display_data", "data": picture}
