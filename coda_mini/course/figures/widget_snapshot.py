"""What a saved notebook keeps of a widget: its picture, and a line that says how to get the controls back.

A widget lives in the kernel. A notebook saved with a reference to one opens, the next day, on "Error displaying
widget". Without the reference, JupyterLab falls back on the PNG in the same output.
"""

from typing import Any

Output = dict[str, Any]

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
STILL_PICTURE = "*This is a still picture. Run the cell to get its controls.*"
NO_PICTURE = "*A widget or a progress bar was here. Run the cell to see it again.*"


def keep_pictures(model: dict[str, Any], **_: Any) -> None:
    """Leave no widget in a notebook that could not show it. This is a `pre_save_hook` for Jupyter's server."""
    if model.get("type") != "notebook":
        return
    notebook = model.get("content") or {}
    # JupyterLab has a setting, off by default, that stores the widgets' state in the notebook.
    state_is_stored = "widgets" in notebook.get("metadata", {})
    for cell in notebook.get("cells", []):
        outputs = cell.get("outputs", [])
        outputs[:] = as_still_pictures(outputs)
        if not state_is_stored:
            outputs[:] = _without_widgets(outputs)


def as_still_pictures(outputs: list[Output]) -> list[Output]:
    """A cell's outputs, with each widget that has a picture replaced by a note and that picture."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        if WIDGET_VIEW in data and "image/png" in data:
            picture = {kind: value for kind, value in data.items() if kind != WIDGET_VIEW}
            kept += [_note(STILL_PICTURE), {**output, "data": picture}]
        else:
            kept.append(output)
    return kept


def _without_widgets(outputs: list[Output]) -> list[Output]:
    """One note stands for all of a cell's widgets. Their plain text would not do: a finished bar's says 0%."""
    kept = []
    for output in outputs:
        view = output.get("data", {}).get(WIDGET_VIEW)
        if view is None:
            kept.append(output)
        elif view.get("model_id") and _note(NO_PICTURE) not in kept:  # a widget that was closed has no id
            kept.append(_note(NO_PICTURE))
    return kept


def _note(markdown: str) -> Output:
    data = {"text/markdown": markdown, "text/plain": markdown.strip("*")}
    return {"output_type": "display_data", "data": data, "metadata": {}}
