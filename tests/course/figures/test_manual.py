from coda_mini.course.figures.style import Picture
from tests.manual.pages import blocks


def test_the_examples_in_the_manual_run():
    namespace = {}
    for example in blocks("development.md", "python", under="Figures and widgets"):
        exec(example, namespace)
    assert isinstance(namespace["explorer"].picture, Picture) and "play" in namespace
