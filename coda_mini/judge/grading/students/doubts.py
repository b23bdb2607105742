"""Looks over the students that were found for signs that two people became one, or one person two."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from coda_mini.judge.grading.students import layout, names
from coda_mini.judge.grading.students.layout import Item
from coda_mini.judge.grading.students.platforms import Account
from coda_mini.judge.grading.submitted_file import MOST_COPIES, repeated_lessons, some


@dataclass(frozen=True)
class Claim:
    """That a file or folder is the work of the student called `name`."""

    item: Item
    name: str
    account: Account | None = None
    marked: str = ""  # the item's own name, with a gap for each description


def merged_people(students: Mapping[str, list[Claim]]) -> Iterator[str]:
    for name, claims in students.items():
        for lesson in sorted(repeated_lessons(claim.item.files for claim in claims)):
            rivals = [claim for claim in claims if lesson in claim.item.lessons]
            if all(claim.account for claim in rivals):
                continue
            may_be_the_class = len(students) == 1 and len(rivals) > MOST_COPIES
            if may_be_the_class or not _are_named_alike(rivals) or not _are_rounds_of_one_class(rivals):
                yield (
                    f"{some(claim.item.path for claim in rivals)} answer the same lesson, and would count as one "
                    f"student, {name}. If that is right, put them in one folder of that name. If not, give each "
                    "a name of its own."
                )
                break


def _are_named_alike(rivals: list[Claim]) -> bool:
    by_hand = [claim for claim in rivals if claim.marked]
    folders = {claim.item.name for claim in by_hand if claim.item.is_folder}
    is_role = rivals[0].name.casefold() in names.ROLES  # student (1), student (2)
    return len({claim.name for claim in by_hand}) <= 1 and len(folders) <= 1 and not is_role


def _are_rounds_of_one_class(rivals: list[Claim]) -> bool:
    """An Ana in `Week 2` and in `Week 2 late` is one student. In `Group A` and in `Group B` she may be two."""
    places = {frozenset(claim.item.parents) for claim in rivals}
    shared = frozenset.intersection(*places)
    naming = {
        frozenset(
            names.fold(word)
            for part in place - shared
            for word in ([part] if layout.is_section(part) else names.naming_words(part, rivals[0].item.lessons))
        )
        for place in places
    }
    return len(naming - {frozenset()}) <= 1


@dataclass(eq=False)
class _Student:
    name: str
    claims: list[Claim]

    @cached_property
    def words(self) -> list[str]:
        return names.words(self.claims[0].name)

    @cached_property
    def folded(self) -> tuple[str, ...]:
        return tuple(map(names.fold, self.words))

    @cached_property
    def lessons(self) -> frozenset[str]:
        return frozenset(lesson for claim in self.claims for lesson in claim.item.lessons)

    @property
    def account(self) -> Account | None:
        return self.claims[0].account

    @property
    def has_folder(self) -> bool:
        return any(claim.item.is_folder for claim in self.claims)


_Pair = tuple[_Student, _Student]


def split_people(found: Mapping[str, list[Claim]], doubts: list[str], guesses: list[str]) -> None:
    """Adds each two students who may be one to `doubts`, or to `guesses` if they are more likely two."""
    students = [_Student(name, claims) for name, claims in found.items()]
    extended = list(_one_name_extends_another(students))
    signs = (_spelt_alike, _run_together, _numbered, _same_name_with_other_titles)
    doubtful = [pair for sign in signs for pair in sign(students)]
    doubtful += [(shorter, longer) for shorter, longer, extra in extended if _is_a_remark(extra, shorter, longer)]
    likely_two = [(shorter, longer) for shorter, longer, _ in extended]
    for pair in _named_after_their_lessons(students):
        (likely_two if all(names.is_full_name(one.name) for one in pair) else doubtful).append(pair)
    pairs = {frozenset(pair): pair for pair in doubtful if not (_platform_knows_both(*pair) or _adds_a_surname(*pair))}
    for first, second in pairs.values():
        doubts.append(
            f"{first.claims[0].item.path} and {second.claims[0].item.path} would count as two students, {first.name} "
            f"and {second.name}, but may be one. If one, put both in one folder with the student's name. If two, give "
            "each their full name."
        )
    for first, second in likely_two:
        # Where a Blackboard title ends and the user name begins is itself a guess.
        if not all(one.account and one.account.platform != "Blackboard" for one in (first, second)):
            guesses.append(f"{first.name} and {second.name} count as two students, but may be one.")


def _adds_a_surname(first: _Student, second: _Student) -> bool:
    """`Mark` and `Mark Final`, who both answer one lesson."""
    shorter, longer = sorted((first, second), key=lambda student: len(student.name))
    is_as_written = names.is_full_name(longer.name) and longer.name in longer.claims[0].marked
    return is_as_written and longer.name.startswith(f"{shorter.name} ") and bool(first.lessons & second.lessons)


def _platform_knows_both(first: _Student, second: _Student) -> bool:
    if not first.account or not second.account:
        return False
    # Moodle's numbers hold for one assignment only.
    is_moodle_namesake = first.account.name == second.account.name and first.account.platform == "Moodle"
    return not (is_moodle_namesake and _answer_different_lessons(first, second))


def _answer_different_lessons(first: _Student, second: _Student) -> bool:
    return bool(first.lessons and second.lessons) and first.lessons.isdisjoint(second.lessons)


def _sharing(students: list[_Student], keys: Callable[[_Student], Iterable[Hashable]]) -> Iterator[list[_Student]]:
    """Each group of students that have a key in common."""
    groups = defaultdict(list)
    for student in students:
        for key in filter(None, keys(student)):
            groups[key].append(student)
    return (group for group in groups.values() if len(group) > 1)


def _pairs(groups: Iterable[list[_Student]]) -> Iterator[_Pair]:
    return (pair for group in groups for pair in itertools.combinations(group, 2))


def _spelt_alike(students: list[_Student]) -> Iterator[_Pair]:
    """`Müller Ana` and `Ana Muller`; `Ana_old` and `Ana_new`; Canvas's `mullerana` and `Ana Müller`."""

    def naming_words(student: _Student) -> list[Hashable]:
        kept = [word for word in student.folded if word.isdigit() or not names.is_ordinary(word, student.lessons)]
        return [tuple(kept if names.has_digit(student.name) else sorted(kept))]

    for first, second in _pairs(_sharing(students, naming_words)):
        if not (first.has_folder and second.has_folder and first.lessons & second.lessons):
            yield first, second
    for first, second in _pairs(_sharing(students, lambda student: names.spellings(student.claims[0].name))):
        is_respelt = len(first.words) == len(second.words) and not names.has_digit(first.name)
        is_respelt &= not (first.has_folder and second.has_folder)
        one_has_an_account = bool(first.account or second.account)
        if one_has_an_account or _answer_different_lessons(first, second) or is_respelt:
            yield first, second


def _one_name_extends_another(students: list[_Student]) -> Iterator[tuple[_Student, _Student, list[str]]]:
    """`Ana` with `Ana Li`, `Ana 2` or `Ana_again`, and the words that the longer name adds."""
    by_words = {student.folded: student for student in students if not "".join(student.folded).isdigit()}
    for longer in students:
        for start, end in itertools.combinations(range(len(longer.words[:12]) + 1), 2):
            shorter = by_words.get(longer.folded[start:end], longer)
            extra = longer.words[:start] + longer.words[end:]
            if extra and shorter is not longer:
                yield shorter, longer, extra


def _is_a_remark(extra: list[str], shorter: _Student, longer: _Student) -> bool:
    """Whether the words that `longer` has beyond `shorter`'s name may be something other than more of a name."""
    is_ordinary = all(names.is_ordinary(word, longer.lessons) for word in extra)
    if shorter.has_folder and longer.has_folder:
        is_user_name = re.fullmatch(r"[a-z_]+_\d+", longer.name)  # alex_2
        return is_ordinary and not is_user_name
    if is_ordinary:
        return True
    is_in_another_style = not shorter.name.islower() and all(word.islower() for word in extra)
    fields = [names.folded_words(field) for field in re.split(f"{names.GAP}| - ", longer.claims[0].marked)]
    stands_apart = shorter.folded in fields  # Ana_02_Kernels
    has_a_number = any(map(names.has_digit, extra))
    return is_in_another_style or stands_apart or has_a_number or _answer_different_lessons(shorter, longer)


def _run_together(students: list[_Student]) -> Iterator[_Pair]:
    """`Ana2`, `ana02` for lesson 02, and `anafinal` may all be Ana. But `alex2` is a user name."""

    def without_ending(student: _Student) -> list[Hashable]:
        numbers = [lesson.partition("_")[0] for lesson in student.lessons if re.match(r"\d\d[a-z]?_", lesson)]
        endings = [*numbers, "final", "draft", r"(hw|lab|v)\d+", *([r"[1-9]"] if student.name[0].isupper() else [])]
        short = re.sub(rf"(?<=[^\W\d_]{{2}})({'|'.join(endings)})$", "", student.name)
        return [] if names.fold(short) in names.ROLES else [short]

    for group in _sharing(students, without_ending):
        for first, second in itertools.combinations(group, 2):
            one_is_plain = any(without_ending(one) == [one.name] for one in (first, second))
            both_have_folders = first.has_folder and second.has_folder
            if _answer_different_lessons(first, second) or (one_is_plain and not both_have_folders):
                yield first, second


def _numbered(students: list[_Student]) -> Iterator[_Pair]:
    """`Di_02-1` and `Di_02-2` may be copies. `Di_2` and `Di_3` may be lessons. `Di_20250131` may be a date."""

    def name_before_a_number(student: _Student) -> list[Hashable]:
        *name, last = student.folded or ("",)
        is_count_or_date = re.fullmatch(r"\d{1,2}|20\d\d[01]\d[0-3]\d", last)
        return [tuple(name)] if is_count_or_date and names.ROLES.isdisjoint(name) else []

    for group in _sharing(students, name_before_a_number):
        for first, second in itertools.combinations(group, 2) if len(group) <= MOST_COPIES else ():
            follows_lesson = re.search(rf"{names.GAP}\W*_?\d+$", first.claims[0].marked) and not first.has_folder
            is_date = len(first.folded[-1]) > 2
            if follows_lesson or is_date or _answer_different_lessons(first, second):
                yield first, second


def _same_name_with_other_titles(students: list[_Student]) -> Iterator[_Pair]:
    """`gemm - Ana` and `norms - Ana`, as a form's uploads are named."""

    def capitalised_field(student: _Student) -> list[Hashable]:
        fields = filter(None, map(names.tidy, re.split(f"{names.GAP}| - ", student.claims[0].marked)))
        capitalised = [field for field in fields if not field.islower()]
        is_a_name = len(capitalised) == 1 and capitalised[0][0].isupper() and not layout.is_section(capitalised[0])
        return [capitalised[0]] if is_a_name and not student.has_folder else []

    groups = _sharing(students, capitalised_field)
    return _pairs(group for group in groups if len(group) <= MOST_COPIES and len(group) < len(students))


def _named_after_their_lessons(students: list[_Student]) -> Iterator[_Pair]:
    """`gemm-ana` and `gemm-ben` for one lesson, and `norm-ana` for another."""
    by_lessons = defaultdict(list)
    for student in students:
        by_lessons[student.lessons].append(set(student.folded))
    shared = {lessons: set.intersection(*found) if len(found) > 1 else set() for lessons, found in by_lessons.items()}

    def own_words(student: _Student) -> list[Hashable]:
        own = [word for word in student.folded if word not in shared[student.lessons]]
        return [] if "".join(own).isdigit() else [tuple(own)]

    return (pair for pair in _pairs(_sharing(students, own_words)) if _answer_different_lessons(*pair))
