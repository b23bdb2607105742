from coda_mini.line_wrapping import COLUMNS, SOFT_WRAP, wrapped

CODE = "    " + "x + " * 30
MESSAGE = f"{'out[0] is -1.25e-07, a bf16-sized error. ' * 6}\n\n{CODE}"


def test_prose_is_broken_only_at_spaces_and_code_not_at_all(monkeypatch):
    monkeypatch.delenv(SOFT_WRAP, raising=False)
    *prose, blank, code = wrapped(MESSAGE).split("\n")
    assert wrapped(MESSAGE).split() == MESSAGE.split()
    assert max(map(len, prose)) <= COLUMNS and (blank, code) == ("", CODE)


def test_a_front_end_that_wraps_between_words_gets_whole_lines(monkeypatch):
    monkeypatch.setenv(SOFT_WRAP, "1")
    assert wrapped(MESSAGE) == MESSAGE
