"""Where the package and the course's files lie, in a checkout and in an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = PACKAGE / "course" / "material"
IS_INSTALLED = _IN_WHEEL.is_dir()
# The folder that holds the originals of lessons/, exercises/, solutions/ and docs/.
SOURCE = _IN_WHEEL if IS_INSTALLED else PACKAGE.parent
