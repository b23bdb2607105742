import io
import json
import os
import random
import unicodedata
import zipfile

import pytest

from coda_mini.judge.grading import assignment, attempts, collect_files, submissions
from coda_mini.judge.grading.results import GradingError
from tests.judge.grading.classroom import BLANK, FILE, LESSON, RIGHT, answered, as_bytes, hand_in, zip_of
from tests.mishaps import damage, scramble
from tests.sample_course import cell, notebook


@pytest.fixture(scope="module")
def find():
    task = assignment.load()
    return lambda *paths: submissions.find(paths, task)


@pytest.fixture(params=["folder", "zip"])
def hand(request, tmp_path):
    if request.param == "zip":
        return lambda files: zip_of(tmp_path / "download.zip", files)
    return lambda files: hand_in(tmp_path / "download", files)


def zipped(files):
    return zip_of(io.BytesIO(), files).getvalue()


@pytest.mark.parametrize(
    ("name", "student"),
    [
        ("Ana Müller_02 (1).ipynb", "Ana Müller"),
        (unicodedata.normalize("NFD", "Ana Müller_02.IPYNB"), "Ana Müller"),
        ("Copy of 02_scale_commutation - Ana Müller.ipynb.txt", "Ana Müller"),
        ("ana-li_02_scale_commutation-Copy1.ipynb", "ana-li"),
        ("Lesson 2 Scale Commutation 李明 - Copy (2).ipynb", "李明"),
        (f"student_02_{FILE}", "student_02"),
        ("s0201.ipynb", "s0201"),
        ("j.r.smith.ipynb", "j.r.smith"),
        ("Ana 02/deep/er/Untitled.ipynb", "Ana 02"),
        (f"submissions/ana/{FILE}", "ana"),
        (f"ana/coda-course/exercises/{FILE}", "ana"),
        (f"Ana Müller_81234_assignsubmission_file_/{FILE}", "Ana Müller"),
        (f"export/Ana Müller_81234_assignsubmission_file/{FILE}", "Ana Müller"),
        (f"mullerana_LATE_4321_987654_{FILE}", "mullerana"),
        (f"Week 2_amuller_attempt_2025-01-31-12-00-59_{FILE}", "amuller"),
        (f"1234-5678 - Ana Müller-Li - Jan 31, 2025 1200 PM - {FILE}", "Ana Müller-Li"),
        (FILE, "download"),
    ],
)
def test_the_student_comes_from_the_folder_or_the_name(find, hand, name, student):
    [(found, [file])] = find(hand({name: answered()})).files.items()
    assert (found, file.lessons) == (student, [LESSON])


@pytest.mark.parametrize("names", [("ana.ipynb", "bob.ipynb"), (f"ana/{FILE}", f"bob/{FILE}")])
def test_a_zipped_folder_of_students_is_not_one_student(find, tmp_path, names):
    path = zip_of(tmp_path / "x.zip", {f"Autumn class/{name}": answered() for name in names})
    assert list(find(path).files) == ["ana", "bob"]


def test_two_students_of_one_name_stay_apart(find, hand):
    files = {f"Ana Li_{number}_assignsubmission_file_/{FILE}": answered() for number in (11, 12)}
    assert list(find(hand(files)).files) == ["Ana Li (11)", "Ana Li (12)"]


def test_clutter_and_the_courses_own_solutions_are_not_work(find, hand):
    work = f"ana/course/exercises/{FILE}"
    others = [f"ana/course/solutions/{FILE}", f"ana/.ipynb_checkpoints/{FILE}", f"__MACOSX/ana/._{FILE}", "list.csv"]
    roster = find(hand({work: answered(**BLANK), "bob/essay.pdf": b"%PDF", **dict.fromkeys(others, answered())}))
    assert [file.name for file in roster.files["ana"]] == [work] and list(roster.files) == ["ana", "bob"]
    assert [note.split(",")[0] for note in roster.notes] == ["Left out ana/course/solutions/", "Left out list.csv"]


@pytest.mark.parametrize(
    ("given", "names", "students"),
    [
        ("ana/exercises", [FILE, "02 old try.ipynb"], ["ana"]),
        ("ana", [f"exercises/{FILE}", f"solutions/{FILE}", f"backups/{FILE}"], ["ana"]),
        ("week/exercises", [f"ana/{FILE}", "bob_02.ipynb"], ["ana", "bob"]),
        ("week", [f"ana/{FILE}", f"exercises/{FILE}"], ["ana", "exercises"]),
    ],
)
def test_a_learners_own_folder_is_told_from_a_class(find, tmp_path, given, names, students):
    assert list(find(hand_in(tmp_path / given, dict.fromkeys(names, answered()))).files) == students


def test_a_students_own_zip_is_opened_and_a_bad_one_costs_only_them(find, hand):
    files = {"ana_02.zip": zipped({f"work/{FILE}": answered()}), "bob.zip": zipped({"../x.ipynb": answered()})}
    roster = find(
        hand(files | {"cy/work.zip": b"PK", "di.zip": zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": b""})})})})
    )
    ana, bob, cy, di = (roster.files[name][0].problem for name in ("ana", "bob", "cy", "di"))
    assert ana == "" and "leads outside" in bob and "not a zip" in cy and "within 3 others" in di


def test_a_zip_made_on_a_mac_or_on_windows_keeps_its_names(find, tmp_path):
    name = unicodedata.normalize("NFD", "Müller").encode()
    content = zipped({f"{'X' * len(name)}\\{FILE}": answered()}).replace(b"X" * len(name), name)
    assert list(find(hand_in(tmp_path, {"all.zip": content}) / "all.zip").files) == ["Müller"]


def test_a_zip_from_dropbox_lists_its_own_root(find, tmp_path):
    assert list(find(zip_of(tmp_path / "x.zip", {"/": b"", "ana/": b"", f"ana/{FILE}": answered()})).files) == ["ana"]


@pytest.mark.parametrize("zip64", [False, True])
def test_a_zips_files_are_counted_before_they_are_listed(find, tmp_path, monkeypatch, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    path = zip_of(tmp_path / "x.zip", {f"{name}/{FILE}": answered() for name in "abc"})
    if zip64:  # as a zip made while it is downloaded has it
        path.write_bytes(path.read_bytes()[:-14] + b"\xff" * 4 + path.read_bytes()[-10:])
    monkeypatch.setattr(collect_files, "MAX_ENTRIES", 3)
    assert list(find(path).files) == ["a", "b", "c"]
    monkeypatch.setattr(collect_files, "MAX_ENTRIES", 2)
    monkeypatch.delattr(zipfile, "ZipFile")
    with pytest.raises(GradingError, match="or 2 files"):
        find(path)


@pytest.mark.parametrize("name", ["../up.ipynb", "a/../../up.ipynb", "..\\up.ipynb", "/abs.ipynb", "C:\\abs.ipynb"])
def test_a_zip_that_leads_outside_itself_is_refused(find, tmp_path, name):
    with pytest.raises(GradingError, match="leads outside"):
        find(zip_of(tmp_path / "x.zip", {f"ana/{FILE}": answered(), name: answered()}))


def test_a_zip_past_the_limit_is_refused_before_any_of_it_is_read(find, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr(f"ana/{FILE}", "{}")
        archive.infolist()[0].file_size = collect_files.MAX_UNPACKED + 1
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(GradingError, match="more than 2,000 MB"):
        find(tmp_path / "x.zip")


def test_a_zip_that_understates_its_size_is_not_unpacked_past_it(find, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"ana/{FILE}", bytes(10**7))
        archive.infolist()[0].file_size = 10
        archive.writestr(f"bob/{FILE}", bytes(10**5), zipfile.ZIP_BZIP2)
    [ana], [bob] = find(tmp_path / "x.zip").files.values()
    assert "damaged" in ana.problem and "compressed in an unusual way" in bob.problem


def test_links_and_pipes_are_not_read(find, tmp_path):
    hand_in(tmp_path, {f"ana/{FILE}": answered(), "bob/x": b"", "cy/x": b""})
    (tmp_path / "bob" / FILE).symlink_to(tmp_path / "ana" / FILE)
    os.mkfifo(tmp_path / "cy" / FILE)
    files = find(tmp_path).files
    assert "is a link" in files["bob"][0].problem and "not a notebook" in files["cy"][0].problem


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (as_bytes(answered())[:-9], "cut short"),
        (b"%PDF-1.7\n\xff", "is a PDF"),
        (b"\xef\xbb\xbf<!DOCTYPE html>", "is a web page"),
        (zipped({"x": b""}), "is a zip"),
        (b'{"worksheets": []}', "format 4"),
        (notebook(cell("#" * 200_001)), "over 200,000 characters"),
        (notebook(cell("x\n" * 10_000)), "10,000 lines"),
        (notebook(*[cell("", kind="markdown")] * 5001), "over 5,000 cells"),
        (b"{\\rtf1 {", "is rich text"),
        (b"\x1f\x8b\x08", "other than zip"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (as_bytes(answered()).replace(b"\n", b"\n<<<<<<< HEAD\n", 1), "unfinished Git merge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_has_its_cause(find, hand, content, cause):
    [file] = find(hand({f"ana/{FILE}": content})).files["ana"]
    assert cause in file.problem and file.lessons == [LESSON]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_the_encoding_does_not_change_the_code(find, hand, encoding):
    source = RIGHT["can_wait"] + "  # Größe"
    content = json.dumps(notebook(cell(source)), ensure_ascii=False).encode(encoding)
    assert find(hand({"ana/x.ipynb": content})).files["ana"][0].cells == [(1, source)]


def test_the_lesson_comes_from_the_code_before_the_files_name(find, hand):
    both = answered()
    both["cells"] += [cell("def softmax(x): ..."), cell("coda.check('softmax-rows', softmax)")]
    files = {"a/04_your_first_kernel.ipynb": answered(checks=False), "b/x.ipynb": both, "c/04.ipynb": notebook()}
    lessons = [file.lessons for [file] in find(hand(files)).files.values()]
    assert lessons == [[LESSON], [LESSON, "04_your_first_kernel"], ["04_your_first_kernel"]]


@pytest.mark.parametrize(
    ("winner", "loser", "reason"),
    [
        (("a.ipynb", answered(**BLANK), 1), ("a (1).ipynb", as_bytes(answered())[:-9], 2), "it can be read"),
        (("a.ipynb", answered(), 1), ("a (1).ipynb", answered(**BLANK), 2), "it has answers"),
        (("a (10).ipynb", answered(), 1), ("a (9).ipynb", answered(), 2), "it has the highest copy number"),
        (("a.ipynb", answered(), 2), ("b.ipynb", answered(), 1), "it was changed last"),
        (("b.ipynb", answered(), 1), ("a.ipynb", answered(), 1), "its name sorts last"),
    ],
    ids=range(5),
)
def test_of_two_files_one_is_chosen_by_a_rule_that_is_named(find, tmp_path, winner, loser, reason):
    for name, content, modified in (winner, loser):
        os.utime(hand_in(tmp_path / "ana", {name: content}) / name, (modified, modified))
    _, note = attempts.choose(find(tmp_path).files["ana"], {})
    assert note == f"Graded ana/{winner[0]}, because {reason}. Passed over for the same work: ana/{loser[0]}."


@pytest.mark.parametrize("kind", ["bytes", "structure", "zip"])
def test_random_damage_gives_code_or_a_message(find, tmp_path, kind):
    rng, seen = random.Random(kind), set()
    archive = zipped({"Müller/a.ipynb": notebook(cell("x")), "b.zip": zipped({FILE: notebook()})})
    make = {
        "bytes": lambda: damage(as_bytes(answered()), rng),
        "structure": lambda: json.dumps(scramble(answered(), rng)).encode(),
        "zip": lambda: damage(archive, rng),
    }[kind]
    path = tmp_path / ("x.zip" if kind == "zip" else "x.ipynb")
    for _ in range(400):
        path.write_bytes(make())
        try:
            seen |= {bool(file.problem) for files in find(path).files.values() for file in files}
        except GradingError as error:
            assert kind == "zip" and str(error).startswith(str(path))
    assert seen == {True, False}
