import io
import itertools

import matplotlib
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from coda_mini.course.figures import drawing, style


@style.drawing
def swatches(label=""):
    """Every fill, <side> by side.

    This line is no part of the alt text.
    """
    figure, axes = drawing.board(8, 1.5)
    for x, colour in enumerate(style.SERIES):
        drawing.box(axes, x + 0.1, 0.1, 0.8, 1.3, "text", colour=colour)
    figure.set_label(label)
    return figure


def test_a_picture_is_small_opaque_and_keeps_pale_fills_apart():
    picture = swatches()
    image = Image.open(io.BytesIO(picture.png)).convert("RGBA")
    assert len(picture.png) < 15_000
    assert image.getpixel((0, 0)) == (255, 255, 255, 255)
    for x, colour in enumerate(style.SERIES):
        wanted = tuple(round(255 * channel) for channel in to_rgb(style.tint(colour, 0.18)))
        assert image.getpixel((round((x + 0.5) / 8 * image.width), image.height // 4))[:3] == wanted


def test_the_learners_settings_neither_change_nor_leak_in():
    plain = swatches().png
    with matplotlib.rc_context({"figure.facecolor": "black", "font.family": "monospace", "font.size": 30}):
        before = dict(matplotlib.rcParams.copy())
        assert swatches().png == plain
        assert dict(matplotlib.rcParams.copy()) == before


def test_the_colours_with_meanings_differ_in_grey():
    def grey(colour):
        return sum(weight * channel for weight, channel in zip((0.299, 0.587, 0.114), to_rgb(colour), strict=True))

    for one, other in itertools.combinations((style.BLUE, style.ORANGE, style.GREEN, style.PAPER), 2):
        assert abs(grey(one) - grey(other)) > 0.1


def test_alt_text_is_the_label_or_the_docstring_and_stays_text():
    assert swatches().alt == "Every fill, <side> by side."
    assert "<script>" not in swatches('"><script>').html()


def test_save_writes_the_png(tmp_path):
    picture = swatches()
    picture.save(tmp_path / "a.png")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [picture.png]


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (2**26, "67.1 MB"), (3.35e12, "3.35 TB")]
)
def test_format_bytes(count, text):
    assert style.format_bytes(count) == text
