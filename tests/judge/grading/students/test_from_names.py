import random
import unicodedata

import pytest

from coda_mini.judge.grading import attempts, console, submissions
from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.grading.students import names
from tests.judge.grading.classroom import BLANK, answered, as_bytes, hand_in
from tests.judge.grading.students.naming_schemes import SCHEMES, random_class

ATTEMPT = "attempt_2026-01-31-12-00-59_work"


def notebooks(paths):
    """Notebooks for lesson 02, or for lesson 03 where the path ends in `!`."""
    return {f"{path.rstrip('!')}.ipynb": "03" if path.endswith("!") else "02" for path in paths}


def by_student(roster):
    return {name: {file.name for file in files} for name, files in roster.files.items()}


LAYOUTS = [
    {"Ana": ["CS_101_2026_Ana"], "Ben": ["CS_101_2026_Ben", "CS_101_2026_Ben (1)"]},
    {"Ana": ["Week 2/Ana/work", "Week 3/Ana/work!"], "Ben": ["Week 2/Ben/work"]},
    {"Ana": ["Group A/Ana"], "Ben": ["Group A/Ben"], "Cy": ["Group B/Cy"]},
    {"Group A": ["Week 2/Group A/work"], "Group B": ["Week 2/Group B/work"]},
    {"Team 1": ["Team 1/rocket"], "Team 2": ["Team 2/work", "Team 2/work_final"]},
    {"Ana": ["Ana/work", "late/Ana"], "Ben": ["Ben/work"], "Cy": ["late/Cy"]},
    {"Ana": ["Ana/draft", "Ana/MyFinalVersion", "Ana/old/Ana_Jan31"], "Ben": ["Ben/x"]},
    {"Ana": ["Ana/gemm", "Ana/norms"], "Ben": ["Ben/work"], "Cy": ["Cy/work"]},
    {"Ana": ["Ana_02", "Ana_02 2"], "Di": ["Di_02", "Di_02-1"], "Ed": ["Ed_final", "Ed_v2", "ed_hw3!"]},
    {"An": ["An"], "Ana": ["Ana"], "Ana Li": ["Ana Li"], "Ana Li Wu": ["Ana Li Wu"], "Bo Li": ["Bo Li"]},
    {"alex": ["alex/w"], "alex2": ["alex2/w"], "alex_2": ["alex_2/w"], "ps45": ["ps45/gemm"], "07": ["07/gemm"]},
    {"José": ["José/w"], "Jose": ["Jose/w"], "Li Wang": ["Li Wang/w"], "Wang Li": ["Wang Li/w"]},
    {"student_01": ["student_01"], "student_02": ["student_02"], "student_03": ["student_03"]},
    {"team_1": ["team_02_1"], "team_2": ["team_02_2"]},
    {"Ana": ["Ana - Fused kernels"], "Ben": ["Ben - Fused kernels"]},
    {"ana": ["hw2-submissions/hw2-ana/w", "hw3-submissions/hw3-ana/w!"], "hw2-bo": ["hw2-submissions/hw2-bo/w"]},
    {"ana_li": [f"Week 2_ana_li_{ATTEMPT}"], "ana_wu": [f"Week 2_ana_wu_{ATTEMPT}"]},
    {"ana_li": [f"Week_2_ana_li_{ATTEMPT}"], "li": [f"Week_2_li_{ATTEMPT}"]},
    {"ali": [f"GPU_kernels_ali_{ATTEMPT}"], "bli": [f"GPU_kernels_bli_{ATTEMPT}"]},
    {"ana": [f"CS_gemm_ana_{ATTEMPT}", f"CS_norm_ana_{ATTEMPT}!"]},
    {"12345": [f"HW_101_12345_{ATTEMPT}"], "12346": [f"HW_101_12346_{ATTEMPT}"]},
    {"12_ab": [f"HW_12_ab_{ATTEMPT}"], "34_ab": [f"HW_34_ab_{ATTEMPT}"]},
    {"01": ["Group A/01"], "03": ["Group A/03"]},
    {f"4820{seat}": [f"cs_101_4820{seat}_work"] for seat in range(4)},
    {"liana (111)": ["liana_111_5001_w"], "liana (222)": ["liana_222_5002_w"]},
    {"ana": ["ana_111_5001_gemm", "ana_111_5002_norms"], "ben": ["ben_222_5003_w"]},
    {"Ana Li": ["Week 2/Ana Li_11_assignsubmission_file/w", "Week 3/Ana Li_57_assignsubmission_file/w!"]},
    {"Ana Li": ["Ana Li_11_assignsubmission_file/w", "Ana Li_03!"]},
    {"Mark": ["Mark"], "Mark Final": ["Mark Final", "Mark Final_03!"]},
    {"Mark": ["Mark/w"], "Mark Work": ["Mark Work/w"]},
    {"Ana": ["Ana", "Ana Final"], "Ben": ["Ben Final"]},
    {"LI": ["LI_123_4567_w", "LI_123_4599_w-1"], "WU": ["WU_124_4568_w"]},
    {"LI": ["LI_123_4567_w", "LI_123_4599_w-1"]},
    {"ana": ["ana_111_5001_gemm", "ana_111_5002_kernels"]},
    {"ana": [f"HW_101_ana_{ATTEMPT}"], "new_ana": [f"HW_101_new_ana_{ATTEMPT}"]},
    {"ana": ["ana/gemm", "ana/kernels"], "ben": ["ben/work"]},
    {"Ana": ["Ana/Gemm", "Ana/Kernels"], "Ben": ["Ben/work", "Ben/Kernels/work"]},
    {"Ana": ["Ana/work", "Ana/foo", "Ana/bar"], "Ben": ["Ben/work"]},
    {"Ana": ["Ana/work"], "Ben": ["Ben/work"], "di": ["Extras/di"], "ed": ["Extras/ed"]},
    {"block": ["Group A/block"], "ed": ["Group A/ed"]},
    {"Ana": ["Ana"], "Ben": ["Ben"], "download": ["02_scale_commutation"]},
    {"Ana Li": ["Ana Li"], "Ana Wu": ["Ana Wu"], "Bo Li": ["Bo Li!"], "Bo Wu": ["Bo Wu!"]},
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: next(iter(layout.values()))[0])
def test_each_student_gets_their_own_files(find, layout):
    roster = find(notebooks(path for paths in layout.values() for path in paths))
    assert by_student(roster) == {name: set(notebooks(paths)) for name, paths in layout.items()}


MERGED, SPLIT, NAMELESS, FOLDER = (
    "would count as one student",
    "may be one",
    "No student's name",
    "or several students'",
)


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["Smith/Ana", "Smith/Ben", "Jones/Cy"], FOLDER),
        (["Extras from Tom/Cy", "Extras from Tom/Di", "Ana/work", "Ben/work"], FOLDER),
        (["Group A/Ana", "Group A/Ben!"], FOLDER),
        (["Group A/Ana", "Group B/Ana", "Group A/Ben"], MERGED),
        (["Group B/work", "Group A/Ana", "Group A/Ben"], "no name is on"),
        (["student (1)", "student (2)"], MERGED),
        (["ana_02", "Ana_02"], MERGED),
        (["work (1)", "work"], NAMELESS),
        (["02_scale_commutation", "work!", "Ana", "Ben"], NAMELESS),
        (["Stragglers/di", "Stragglers/ed", "Ana/work", "Ben/work"], FOLDER),
        (["Red/ana", "Red/ben", "Blue/work"], FOLDER),
        (["Ana/Ben/work", "Ana/work", "Cy/work"], FOLDER),
        (["CS_101_48201_work", "CS_101_48202_work", "EE_201_48203_work"], "from Canvas"),
        (["Mark_Final", "Mark"], SPLIT),
        (["Di 2", "Di", "Ben"], SPLIT),
        (["Di_02-1", "Di_02-2", "Ben_02"], SPLIT),
        (["ana02", "ana03!", "ben02"], SPLIT),
        (["seat_01_02", "seat_01_02 again"], SPLIT),
        (["cs_101_48201_ana", "cs_101_48202_ben!"], "from Canvas"),
        (["Ana2", "Ana"], SPLIT),
        (["Ana_old", "Ana_new"], SPLIT),
        (["Ana_02_really done", "Ana_02"], SPLIT),
        (["Müller_02", "Mueller_03!"], SPLIT),
        (["Ana Li_02", "Ana_03!"], SPLIT),
        (["gemm - Ana", "norms - Ana", "gemm - Ben"], SPLIT),
        (["Ana Müller", "mullerana_111_5001_w"], SPLIT),
    ],
    ids=str,
)
def test_a_guess_that_may_merge_or_split_is_refused_with_the_files_and_the_way_out(find, paths, cause):
    with pytest.raises(GradingError) as refusal:
        find(notebooks(paths))
    said = str(refusal.value)
    assert cause in said and paths[0].rpartition("/")[2] in said and "--class-list" in said


@pytest.mark.parametrize(
    ("paths", "guess"),
    [
        (["Ana", "Ana Müller", "Ben"], "Ana and Ana Müller count as two students"),
        (["Mark", "Mark Final"], "Mark and Mark Final count as two students"),
        (["Ana Li", "Ana Wu", "Bo Li!", "Bo Wu!"], "Ana Li and Bo Li count as two students"),
        (["Ana", "Ben", "work"], "work.ipynb, so it counts as download's"),
    ],
)
def test_a_likely_guess_is_pointed_out_under_the_students(find, paths, guess):
    assert guess in console.who_was_found(find(notebooks(paths)))


def test_students_whom_a_platform_tells_apart_are_not_pointed_out(find):
    roster = find(notebooks(["Ana_11_assignsubmission_file/w", "Ana Li_12_assignsubmission_file/w"]))
    assert "Check these" not in console.who_was_found(roster)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_any_naming_scheme_gives_the_right_students_or_a_refusal(find, scheme):
    rng, graded = random.Random(scheme), 0
    for _ in range(12):
        students, files = random_class(rng, scheme)
        try:
            found = by_student(find({path: lesson for path, (_, lesson) in files.items()}))
        except GradingError:
            continue
        graded += 1
        composed = {unicodedata.normalize("NFC", path): author for path, (author, _) in files.items()}
        expected = [{path for path, author in composed.items() if author == student} for student in students]
        assert sorted(map(sorted, found.values())) == sorted(map(sorted, expected))
    assert graded >= 3, "A grader that refused everything would pass the rest of this test."


@pytest.mark.parametrize(
    ("given", "students"),
    [
        (["Ana/work.ipynb", "Ben/work.ipynb"], ["Ana", "Ben"]),
        (["in/CS_101_2026_Ana.ipynb", "in/CS_101_2026_Ben.ipynb"], ["Ana", "Ben"]),
        (["on time/Ana.ipynb", "late/Ana.ipynb", "late/Ben.ipynb"], ["Ana", "Ben"]),
    ],
)
def test_files_and_folders_given_one_by_one_are_one_class(task, tmp_path, given, students):
    paths = [hand_in(tmp_path, {name: answered()}) / name for name in given]
    assert list(submissions.find(paths, task).files) == students
    assert list(submissions.find([path.parent for path in paths], task).files) == students


def test_a_folder_called_exercises_may_hold_a_class_and_its_handout(find):
    handout = {"02_scale_commutation.ipynb": as_bytes(answered(**BLANK))}
    roster = find({f"exercises/{name}": what for name, what in (notebooks(["Ana", "Ben"]) | handout).items()})
    assert list(roster.files) == ["Ana", "Ben"] and "has no answers and no student's name" in roster.notes[0]


def test_two_copies_of_the_course_with_one_name_are_not_one_student(task, tmp_path):
    hand_in(tmp_path, {f"{name}/course/exercises/work.ipynb": answered() for name in ("ana", "ben")})
    with pytest.raises(GradingError, match="would count as one student, course"):
        submissions.find([tmp_path / "ana/course", tmp_path / "ben/course"], task)


def test_one_learners_folder_needs_no_names(find):
    files = notebooks(["02_scale_commutation", "02_scale_commutation (1)", "old/work", "hw3!"])
    assert by_student(find(files, name="ana")) == {"ana": set(files)}


def test_gradescopes_export_is_named_from_its_metadata(find):
    metadata = b"""---
submission_11:
  :submitters:
  - :name: Ana Li
    :sid: '0042'
  - :name: Ben
    :email: ben@uni.edu
  :created_at: !ruby/object:ActiveSupport::TimeWithZone
    utc: 2026-01-31 12:00:59 Z
submission_12:
  :submitters:
  - :name: Cy
"""
    files = notebooks(f"assignment_7_export/submission_{number}/work" for number in (11, 12))
    pair, single = ({name} for name in files)
    roster = find(files | {"assignment_7_export/submission_metadata.yml": metadata})
    assert by_student(roster) == {"Ana Li": pair, "Ben": pair, "Cy": single} and not roster.notes
    with pytest.raises(GradingError, match=r"submission_metadata\.yml .* is damaged"):
        find(files | {"assignment_7_export/submission_metadata.yml": b"- ]"})


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("W_ana_attempt_2026-01-31-12-00-59_work (1)", "W_ana_attempt_2026-02-01-09-00-00_work"),
        ("1-2 - Ana - Jan 31, 2026 1200 PM - z", "1-2 - Ana - Feb 1, 2026 905 AM - a"),
        ("1-2 - Ana - Feb 1, 2026 1205 AM/work", "1-2 - Ana - Feb 1, 2026 105 AM/work"),
        ("1-2 - Ana - Feb 1, 2026 905 AM/work", "1-2 - Ana - Feb 1, 2026 1_05 PM/work"),
        ("1-2 - Ana - 31 déc. 2025 23h59 - w", "1-2 - Ana - 1 janv. 2026 0h05 - w"),
        ("ana_111_99999_work (1)", "ana_LATE_111_100000_work"),
        ("Ana_2026-01-31 (1)", "Ana_2026-02-01"),
        ("Ana/Version 9/work", "Ana/Version 10/work"),
        ("Ana_02", "Ana_02 2"),
    ],
)
def test_of_two_attempts_the_later_counts_whichever_was_saved_last(task, tmp_path, earlier, later):
    hand_in(tmp_path, {f"{later}.ipynb": answered(), f"{earlier}.ipynb": answered()})
    roster = submissions.find([tmp_path], task)
    [files] = roster.files.values()
    assert attempts.choose(files, roster.uploads)[0].name == f"{later}.ipynb"


@pytest.mark.parametrize("name", ["Ana_04b", "04b_inside_the_gpu - Ana", "Ana lab4b", "Ana_04B", "Lesson 4b Ana"])
def test_a_lettered_lesson_is_no_part_of_a_name(name):
    assert names.tidy(names.without_lessons(name, ["04b_inside_the_gpu"])) == "Ana"
