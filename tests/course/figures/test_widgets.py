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


def test_saving_drops_only_the_widgets_that_have_a_picture():
    ours, theirs = {"image/png": "", widget_snapshot.WIDGET_VIEW: {}}, {widget_snapshot.WIDGET_VIEW: {}}
    cells = [{"outputs": [{"data": ours}, {"data": theirs}, {"text": ""}]}, {"source": ""}]
    widget_snapshot.keep_pictures(model={"type": "notebook", "content": {"cells": cells}}, path="a.ipynb")
    widget_snapshot.keep_pictures(model={"type": "file", "content": "text"}, path="a.txt")
    assert list(ours) == ["image/png"] and list(theirs) == [widget_snapshot.WIDGET_VIEW]
