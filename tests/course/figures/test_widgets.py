import base64

import pytest
from IPython.core.formatters import DisplayFormatter

from coda_mini.course.figures import widget_snapshot, widgets
from coda_mini.course.figures.style import Picture


def draw(size, items=(), on=False):
    if size == 0:
        raise ValueError("<b>no size</b>")
    return Picture(f"{size}{items}{on}".encode(), f"size {size}", 100)


def test_one_output_holds_the_widget_and_its_first_state():
    data, _ = DisplayFormatter().format(widgets.explore(draw, size=widgets.slider("size", [2, 4, 8], 4)))
    assert data[widget_snapshot.WIDGET_VIEW]["model_id"]
    assert base64.b64decode(data["image/png"]) == draw(4).png and data["text/plain"] == "size 4"


def test_every_sort_of_control_redraws():
    explorer = widgets.explore(
        draw,
        size=widgets.slider("size", [2, 4]),
        items=widgets.choice("items", {"none": [], "one": [1]}),
        on=widgets.switch("on"),
    )
    for name, value in {"size": 4, "items": [1], "on": True}.items():
        explorer.controls[name].value = value
    assert explorer.picture == draw(4, [1], True)
    assert explorer.widget.children[-1].value == explorer.picture.html()


def test_a_failed_redraw_replaces_the_stale_picture_with_the_error():
    explorer = widgets.explore(draw, size=widgets.slider("size", [2, 0]))
    with pytest.raises(ValueError):
        explorer.controls["size"].value = 0
    assert explorer.widget.children[-1].value == "<pre>ValueError: &lt;b&gt;no size&lt;/b&gt;</pre>"


def test_a_control_must_start_at_one_of_its_options():
    with pytest.raises(ValueError, match=r"'size' must start at one of its options, \[2, 4\], but was given 3"):
        widgets.slider("size", [2, 4], 3)


def saved(outputs, **metadata):
    """The data of a cell's outputs once the server has saved them."""
    notebook = {"cells": [{"outputs": [{"data": data} for data in outputs]}, {"source": ""}], "metadata": metadata}
    widget_snapshot.keep_pictures(model={"type": "notebook", "content": notebook}, path="a.ipynb")
    return [output["data"] for output in notebook["cells"][0]["outputs"]]


LIVE, CLOSED = ({widget_snapshot.WIDGET_VIEW: {"model_id": id}, "text/plain": "0%"} for id in ("a1", ""))


def test_a_saved_widget_is_its_picture_under_one_note_however_often_it_is_saved():
    note, picture = saved([LIVE | {"image/png": "AAAA"}])
    assert note["text/markdown"] == widget_snapshot.STILL_PICTURE
    assert picture == {"image/png": "AAAA", "text/plain": "0%"}
    assert saved([note, picture]) == [note, picture]


def test_widgets_with_no_picture_leave_one_note_unless_their_state_is_saved():
    note, result = saved([LIVE, LIVE, {"text/plain": "42"}, LIVE])
    assert (note["text/markdown"], result) == (widget_snapshot.NO_PICTURE, {"text/plain": "42"})
    assert saved([CLOSED]) == []
    assert saved([LIVE], widgets={}) == [LIVE]


def test_a_file_that_is_no_notebook_is_saved_as_it_is():
    model = {"type": "file", "content": "text"}
    widget_snapshot.keep_pictures(model=model, path="a.txt")
    assert model == {"type": "file", "content": "text"}
