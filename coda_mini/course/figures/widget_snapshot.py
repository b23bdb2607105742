"""What a saved notebook keeps of a widget: its picture.

A widget lives in the kernel. A notebook saved with a reference to one opens, the next day, on "Error displaying
widget". Without the reference, JupyterLab falls back on the PNG in the same output.
"""

from typing import Any

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def keep_pictures(model: dict[str, Any], **_: Any) -> None:
    """Drop each widget that has a picture beside it. This is a `pre_save_hook` for Jupyter's contents manager."""
    if model.get("type") != "notebook":
        return
    for cell in (model.get("content") or {}).get("cells", []):
        for output in cell.get("outputs", []):
            if "image/png" in output.get("data", {}):
                output["data"].pop(WIDGET_VIEW, None)
