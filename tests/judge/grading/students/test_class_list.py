import random
import unicodedata

import openpyxl
import pytest

from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.grading.students import class_list
from tests.judge.grading.students.naming_schemes import SCHEMES, random_class
from tests.mishaps import damage

BOTH = ["Ana Müller", "Bo Li"]


def read(tmp_path, content):
    (tmp_path / "class").write_bytes(content if isinstance(content, bytes) else content.encode())
    return class_list.read(tmp_path / "class")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Ana Müller\n\nBo Li\n", BOTH),
        ("Müller, Ana\nLi, Bo", ["Müller, Ana", "Li, Bo"]),
        ("Name\nMüller, Ana\nLi, Bo", ["Müller, Ana", "Li, Bo"]),
        ("Ana Müller,1001\nBo Li,bo@uni.edu", BOTH),
        ("Name\r\nAna Müller\r\nBo Li\r\n".encode("utf-8-sig"), BOTH),
        ("Kernels 2026;;\r\n;;\r\nNr.;Name;Vorname\r\n1;Müller;Ana\r\n2;Li;Bo\r\n;;\r\n".encode("cp1252"), BOTH),
        ('"Last Name"\t"First Name"\t"Username"\nMüller\tAna\tam\nLi\tBo\tbl'.encode("utf-16"), BOTH),
        (unicodedata.normalize("NFD", "sep=,\n student ,total\n Ana\xa0 Müller ,3\nBo Li,4\nAverage,3.5"), BOTH),
        ('Student,ID,SIS Login ID\n  Points Possible,,\n"Li, Bo",7,bl\n"Student, Test",8,x', ["Li, Bo"]),
        ("OrgDefinedId,Username,Last Name,First Name\n#01,#am,Müller,Ana\n#02,#bl,Li,Bo", BOTH),
        ("Identifier,Full name,Status\nParticipant 1,Ana Müller,\nParticipant 2,Bo Li,", BOTH),
        ("identifier,github_username,github_id,name\nAna Müller,am,1,\nBo Li,bl,2,bo", BOTH),
        ("Name,SID,Role\nAna Müller,1,Student\nBo Li,2,Student\nBo Li,2,Student\nCy,3,TA", BOTH),
        ("Name,ID\nBo Li,1\nBo Li,2", ["Bo Li (1)", "Bo Li (2)"]),
        ("Username\nam\nbl", ["am", "bl"]),
        ("Ana\nSid\n---\nBo", ["Ana", "Sid", "Bo"]),
    ],
    ids=range(16),
)
def test_a_list_as_people_and_platforms_save_it(tmp_path, content, expected):
    assert [person.name for person in read(tmp_path, content)] == expected


def test_a_workbook_with_a_cover_sheet_a_title_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Kernels"], [], [None, "Student ID", "Name"], [None, 42, BOTH[0]], [None, 43.0, BOTH[1]]):
        sheet.append(row)
    book.save(tmp_path / "class.xlsx")
    people = class_list.read(tmp_path / "class.xlsx")
    assert [(person.name, person.ids) for person in people] == [(BOTH[0], ("42",)), (BOTH[1], ("43",))]
    rng = random.Random(0)
    for _ in range(30):
        try:
            read(tmp_path, damage((tmp_path / "class.xlsx").read_bytes(), rng))
        except GradingError as error:
            assert str(error).startswith(str(tmp_path / "class"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no students"),
        ("Name,Email\n", "lists no students"),
        ("Name\nBo Li\nBo Li", "lists Bo Li 2 times"),
        ("Who,Where,When\nAna,Lab,Monday", "no heading that says"),
        ('Name\n"Ana\nBo Li\nCy\n', "quotation mark"),
        (b"\xd0\xcf\x11\xe0", r"Save it as CSV or as \.xlsx"),
        (b"PK\3\4 cut short", "cannot be read as a workbook"),
        ("x\n" * 20_001, "over 20,000 rows"),
        (b" " * (class_list.MAX_BYTES + 1), "over 10 MB"),
    ],
    ids=range(9),
)
def test_a_list_that_cannot_be_used_names_the_cause(tmp_path, content, cause):
    with pytest.raises(GradingError, match=cause):
        read(tmp_path, content)


LIST = """Name,ID,Email
Ana Li,0101,ali@uni.edu
Ana Li Wu,0102,awu@uni.edu
Bo Li,2,bo.li@uni.edu
Bo Li,7001,bl2@uni.edu
Dörte Müller,81234,dm@uni.edu
José,5,j1@uni.edu
Jose,6,j2@uni.edu
"""


@pytest.mark.parametrize(
    ("path", "student"),
    [
        ("Ana Li_02 2", "Ana Li"),
        ("Smith/Week 2/LiAna final", "Ana Li"),
        ("ana_li_wu", "Ana Li Wu"),
        ("awu/gemm", "Ana Li Wu"),
        ("CS_101_2026_Dörte", "Dörte Müller"),
        ("doerte.mueller-hw2/exercises/work", "Dörte Müller"),
        ("mllerdrte_81234_5001_Ana Li", "Dörte Müller"),
        ("Week 2_bl2_attempt_2026-01-31-12-00-59_work", "Bo Li (7001)"),
        ("Bo Li 7001", "Bo Li (7001)"),
        ("Ana Li_7001_assignsubmission_file/work", "Ana Li"),
        ("0102", "Ana Li Wu"),
        ("José", "José"),
        ("5/work", "José"),
        ("02/Dörte_gemm", "Dörte Müller"),
    ],
)
def test_a_file_goes_to_the_student_whom_its_path_names(find, path, student):
    roster = find({f"{path}.ipynb": "02"}, LIST)
    assert len(roster.files) == 7 and [name for name, files in roster.files.items() if files] == [student]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["Ana"], "fits several students on the list: Ana Li, Ana Li Wu"),
        (["Bo Li"], r"Bo Li \(2\), Bo Li \(7001\)"),
        (["Ana Li and Dörte Müller"], "fits several"),
        (["Dörte Smith"], "fits nobody"),
        (["Week 2/work"], "fits nobody"),
        (["Ana Li", "Ana Li Chen"], "all fit Ana Li, but may be different"),
        (["Ana Li_1_assignsubmission_file/w", "Ana Li_3_assignsubmission_file/w"], "may be different"),
    ],
)
def test_work_that_fits_no_one_listed_student_is_refused(find, paths, cause):
    with pytest.raises(GradingError, match=cause):
        find({f"{path}.ipynb": "02" for path in paths}, LIST)


@pytest.mark.parametrize("scheme", [name for name, pattern in SCHEMES.items() if "{seat" not in pattern])
def test_a_class_list_settles_every_naming_scheme(find, scheme):
    rng = random.Random(scheme)
    for _ in range(6):
        students, files = random_class(rng, scheme)
        listed = "Name,ID,Username\nAbsent,1,none\n" + "".join(
            f"{one.name},{one.number},{one.user}\n" for one in students
        )
        roster = find({path: lesson for path, (_, lesson) in files.items()}, listed)
        found = {file.name: name for name, theirs in roster.files.items() for file in theirs}
        assert found == {unicodedata.normalize("NFC", path): author.name for path, (author, _) in files.items()}
        assert roster.files["Absent"] == []
