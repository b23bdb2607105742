"""Controls that redraw a picture.

The output holds both the live widget and a PNG of its first state. JupyterLab shows the widget. A code host, static
HTML and nbval, which cannot run one, show the PNG.
"""

import functools
import html
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ipywidgets

from coda_mini.course.figures.style import Picture
from coda_mini.course.figures.widget_snapshot import WIDGET_VIEW

_WHOLE_LABEL = {"description_width": "initial"}
_PICTURES_KEPT = 256


def slider(label: str, options: Iterable[Any] | Mapping[str, Any], value: Any = None) -> ipywidgets.SelectionSlider:
    """Make a slider over `options`, which are values or {text: value}. It starts at `value`, or else at the first."""
    # Drawing is slower than dragging, but ipywidgets sends no new value until the kernel has dealt with the last.
    layout = {"width": "26em"}
    return ipywidgets.SelectionSlider(**_selection(label, options, value), continuous_update=True, layout=layout)


def choice(label: str, options: Iterable[Any] | Mapping[str, Any], value: Any = None) -> ipywidgets.Dropdown:
    """Make a menu of `options`, which are values or {text: value}. It starts at `value`, or else at the first."""
    return ipywidgets.Dropdown(**_selection(label, options, value), layout={"width": "max-content"})


def switch(label: str, value: bool = False) -> ipywidgets.Checkbox:
    """Make a box to tick."""
    return ipywidgets.Checkbox(value, description=label, indent=False, layout={"width": "max-content"})


class Explorer:
    """A row of controls above the picture that they choose. `picture` is the one on show."""

    def __init__(self, draw: Callable[..., Picture], controls: Mapping[str, Any], buttons: Iterable[Any] = ()) -> None:
        self.controls = dict(controls)
        self._draw = draw
        # Keyed by the controls' positions, since their values need not be hashable.
        self._remembered = functools.lru_cache(_PICTURES_KEPT)(lambda _positions: self._draw(**self._values()))
        self.picture = self._current()
        self._image = ipywidgets.HTML(self.picture.html())
        bar = ipywidgets.Box(
            [*buttons, *self.controls.values()], layout={"flex_flow": "row wrap", "grid_gap": "0 1.2em"}
        )
        self.widget = ipywidgets.VBox([bar, self._image])
        for control in self.controls.values():
            control.observe(self._redraw, names="value")

    def _values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def _current(self) -> Picture:
        return self._remembered(tuple(getattr(control, "index", control.value) for control in self.controls.values()))

    def _redraw(self, _change: Any) -> None:
        try:
            self.picture = self._current()
        except Exception as error:
            # JupyterLab sends a callback's traceback to a hidden log, and the old picture would pass for the new one.
            self._image.value = f"<pre>{html.escape(f'{type(error).__name__}: {error}')}</pre>"
            raise
        self._image.value = self.picture.html()

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self.picture._repr_mimebundle_()
        # Written out, because ipywidgets 7, which Colab has, gives a widget no `_repr_mimebundle_`.
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        return {WIDGET_VIEW: view} | data, metadata


def explore(draw: Callable[..., Picture], /, **controls: Any) -> Explorer:
    """Show `draw(**values)` under the controls, and draw it again whenever one of them moves."""
    return Explorer(draw, controls)


def _selection(label: str, options: Iterable[Any] | Mapping[str, Any], value: Any) -> dict[str, Any]:
    listed = list(options.items()) if isinstance(options, Mapping) else [(str(option), option) for option in options]
    values = [option for _, option in listed]
    starts = [index for index, option in enumerate(values) if value is None or _same(option, value)]
    if not starts:
        raise ValueError(f"The control {label!r} must start at one of its options, {values}, but was given {value!r}.")
    return {"description": label, "options": listed, "index": starts[0], "equals": _same, "style": _WHOLE_LABEL}


def _same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (RuntimeError, ValueError):  # tensors and arrays compare element by element
        return False
