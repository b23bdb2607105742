"""Works out the students from the names of all the files together, where there is no class list."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from coda_mini.judge.grading.students import layout, names
from coda_mini.judge.grading.students.doubts import Claim, merged_people, split_people
from coda_mini.judge.grading.students.layout import Item
from coda_mini.judge.grading.students.names import GAP
from coda_mini.judge.grading.students.platforms import Account, Uploads
from coda_mini.judge.grading.submitted_file import MOST_COPIES, Submission, repeated_lessons, some

_NUMBER_AFTER_LESSON = re.compile(rf"(?P<before>.*{GAP})[-_ .]*(?P<number>[1-9]\d?)")


def find(
    files: Sequence[Submission], uploads: Uploads, doubts: list[str], guesses: list[str]
) -> dict[str, list[Submission]]:
    """Each student's files. Adds to `doubts` each place where this might merge two people or split one, and to
    `guesses` each that is likely enough to grade by, but should be checked."""
    items = []
    for root in dict.fromkeys(file.root for file in files):
        items += layout.students_items([file for file in files if file.root == root], uploads, doubts)
    by_hand = [item for item in items if item.name not in uploads]
    claims = _named_by_hand([item for item in by_hand if item.notebooks or item.holds_files])
    on_platform = [
        Claim(item, account.name, account)
        for item in items
        if item.name in uploads
        for account in uploads[item.name].accounts
    ]
    students = _students(on_platform, list(_with_a_name(claims, bool(on_platform), doubts, guesses)))
    doubts += merged_people(students)
    split_people(students, doubts, guesses)

    found = {name: [file for claim in theirs for file in claim.item.files] for name, theirs in students.items()}
    for item in by_hand:  # Ana_03.pdf is Ana's if she is a student, but syllabus.pdf makes no student
        if not item.notebooks and not item.holds_files:
            name = names.tidy(names.without_descriptions(names.stem(item.name), item.files[0].lessons))
            found.get(name, []).extend(item.files)
    return found


def _named_by_hand(items: list[Item]) -> list[Claim]:
    """A claim for each file and folder that a person named. Its name is empty if it holds only a description."""
    marked = {item: _marked(item) for item in items}
    _keep_students_numbers(marked)
    _keep_surnames(marked)
    files = {item: name for item, name in marked.items() if not item.is_folder}
    marked |= _without_copy_numbers(_without_shared_words(files))
    return [Claim(item, names.tidy(name), marked=name) for item, name in marked.items()]


def _marked(item: Item, keep_number: bool = False) -> str:
    """An item's name with a gap for each description."""
    name = item.name if item.is_folder else names.stem(item.name)
    marked = names.without_descriptions(name, item.lessons, keep_number)
    left = names.tidy(names.without_lessons(name, item.lessons, keep_number))
    is_user_name = not names.tidy(marked) and re.fullmatch(r"[a-z]{2}\d+", left)  # ps45 is no problem set
    return left if is_user_name else marked


def _keep_students_numbers(marked: dict[Item, str]) -> None:
    """Beside `student_01` and `student_03`, the number in `student_02` is the student's, though it is the lesson's."""
    with_numbers = {item: _marked(item, keep_number=True) for item in marked}
    series: dict[tuple[str, frozenset[str]], list[Item]] = defaultdict(list)
    for item, name in with_numbers.items():
        series[re.sub(r"\d+", "0", names.tidy(name)), frozenset(item.lessons)].append(item)
    for members in series.values():
        others = sum(names.tidy(marked[item]) == names.tidy(with_numbers[item]) for item in members)
        for item in members:
            base = names.tidy(marked[item])
            is_role = base.casefold() in names.ROLES
            if others > 1 or (others and (is_role or not base)) or (is_role and item.is_folder):
                marked[item] = with_numbers[item]


def _keep_surnames(marked: dict[Item, str]) -> None:
    """Beside `Mark`, `Mark Final` may be someone else. If there is an `Ana Final` too, the word describes the work."""
    bearers: dict[str, dict[Item, str]] = defaultdict(dict)
    for item, name in marked.items():
        short = names.tidy(name)
        written = names.without_lessons(item.name if item.is_folder else names.stem(item.name), item.lessons)
        longer = re.search(rf"{re.escape(short)}[-_ ]([A-Z][a-z]+)(?![^\W_]|[-_ ]\d)", written)
        if short[:1].isupper() and longer:
            bearers[longer[1]][item] = longer[0]
    described = {item for found in bearers.values() for item in found}
    plain = {names.tidy(name) for item, name in marked.items() if item not in described}
    for found in bearers.values():
        people = {names.tidy(marked[item]) for item in found}
        if len(people) == 1 and people <= plain:
            marked |= found


def _without_shared_words(marked: dict[Item, str]) -> dict[Item, str]:
    """Takes out what every name for a lesson begins or ends with, if that cannot be part of a person's name."""
    by_lesson: dict[frozenset[str], set[str]] = defaultdict(set)
    for item, name in marked.items():
        if item.lessons and names.tidy(name):
            by_lesson[frozenset(item.lessons)].add(name)
    starts, ends = set(), set()
    for group in by_lesson.values():
        if len({names.tidy(name) for name in group}) > 1:
            start = names.common_start(group)
            end = names.common_start(name[::-1] for name in group)[::-1]
            if names.tidy(start) in map(names.tidy, group):  # it is one student's whole name, with remarks after it
                continue
            # A course's code ends in a digit, as in `CS_101_`. Google Classroom puts ` - ` between name and title.
            starts |= set(re.findall(r"^.*(?:\d[-_ ]+| - )", start))
            ends |= set(re.findall(r"(?: - |[-_ ]+[A-Z]*[-_ ]?\d{3}).*$", end))

    def shorten(name: str) -> str:
        start = max(filter(name.startswith, starts), key=len, default="")
        end = max(filter(name.endswith, ends), key=len, default="")
        shorter = GAP * bool(start) + name.removeprefix(start).removesuffix(end) + GAP * bool(end)
        return shorter if re.search(r"[^\W\d_]|\d{3}", shorter) else name

    return {item: shorten(name) for item, name in marked.items()}


def _without_copy_numbers(marked: dict[Item, str]) -> dict[Item, str]:
    """The last number of `Ana_02 2` counts copies, but that of `team_02_2` counts teams."""
    numbered = {item: match for item, name in marked.items() if (match := _NUMBER_AFTER_LESSON.fullmatch(name))}
    originals = {names.tidy(name) for item, name in marked.items() if item not in numbered}
    numbers = defaultdict(set)
    for match in numbered.values():
        numbers[names.tidy(match["before"])].add(match["number"])
    copies = {}
    for item, match in numbered.items():
        base = names.tidy(match["before"])
        if base.casefold() not in names.ROLES and (base in originals or len(numbers[base]) == 1):
            copies[item] = match["before"]
    return marked | copies


def _with_a_name(claims: list[Claim], has_platform: bool, doubts: list[str], guesses: list[str]) -> Iterator[Claim]:
    """Work with no name on it belongs to the folder that was given, unless it may be several people's."""
    by_root = defaultdict(list)
    for claim in claims:
        by_root[claim.item.files[0].root].append(claim)
    for root, found in by_root.items():
        nameless = [claim for claim in found if not claim.name and not claim.item.is_folder and _is_work(claim.item)]
        is_only_work = not has_platform and _is_one_learners(found)
        if is_only_work:
            doubts += _doubts_about_one_learner(found)
        for claim in found:
            item = claim.item
            if is_only_work:
                yield dataclasses.replace(claim, name=layout.holder(root), marked="")
            elif claim.name or item.is_folder:
                yield dataclasses.replace(claim, name=claim.name or item.name)
            elif nameless == [claim]:
                guesses.append(f"No student's name is on {item.path}, so it counts as {layout.holder(root)}'s.")
                yield dataclasses.replace(claim, name=layout.holder(root), marked="")
            elif claim in nameless:
                doubts.append(
                    f"No student's name is on {item.path}. Put the name in it, or move it out if it is nobody's."
                )


def _is_work(item: Item) -> bool:
    return any(file.has_answers or file.problem for file in item.notebooks)


def _is_one_learners(claims: list[Claim]) -> bool:
    """Whether no work here has a name on it. A scratch notebook, which answers nothing, may be called anything."""
    work = [claim for claim in claims if claim.item.lessons or any(file.problem for file in claim.item.notebooks)]
    if work and all(not claim.name and not claim.item.is_folder for claim in work):
        return True
    if any(claim.item.naming_words or claim.name.isdigit() for claim in work):
        return False
    has_a_plain_notebook = any(not claim.name and not claim.item.is_folder for claim in work)
    are_lessons = all(not claim.name for claim in work) and not repeated_lessons(claim.item.files for claim in work)
    return bool(work) and (has_a_plain_notebook or are_lessons)


def _doubts_about_one_learner(claims: list[Claim]) -> Iterator[str]:
    """`work.ipynb` and `work (1).ipynb` in `ana/` are hers. In `Downloads/` they may be two students'."""
    *_, folder = parents = claims[0].item.parents
    is_anonymous = not names.naming_words(parents[0], ()) or layout.is_section(folder)
    for lesson in sorted(repeated_lessons(claim.item.files for claim in claims)):
        rivals = [claim.item.path for claim in claims if lesson in claim.item.lessons]
        if is_anonymous or len(rivals) > MOST_COPIES:
            yield (
                f"No student's name is on {some(rivals)}, which answer the same lesson. "
                "Put the students' names in them. If they are all one person's, give only the one to be graded."
            )


def _students(on_platform: list[Claim], by_hand: list[Claim]) -> dict[str, list[Claim]]:
    """Groups the claims that are one student's, under the name for the gradebook."""
    accounts: dict[Account | None, list[Claim]] = defaultdict(list)
    for claim in on_platform:
        accounts[claim.account].append(claim)
    namesakes: dict[str, list[list[Claim]]] = defaultdict(list)
    for claims in accounts.values():
        namesakes[claims[0].name].append(claims)

    students: dict[str, list[Claim]] = {}
    for name, groups in namesakes.items():
        if len(groups) == 1 or _is_one_student_on_moodle(groups):
            students[name] = [claim for claims in groups for claim in claims]
        else:  # only the platform's number tells them apart
            students |= {f"{name} ({claims[0].account.id})": claims for claims in groups if claims[0].account}

    alike: dict[tuple[str, ...], list[Claim]] = defaultdict(list)
    for claim in by_hand:
        alike[_spelling(claim.name)].append(claim)
    known = {_spelling(name): name for name in students}
    for spelling, claims in alike.items():
        folders = {claim.item.name for claim in claims if claim.item.is_folder and claim.marked}
        name = known.get(spelling) or (folders.pop() if len(folders) == 1 else claims[0].name)
        students.setdefault(name, []).extend(claims)
    return students


def _spelling(name: str) -> tuple[str, ...]:
    """The same for `Ana Li` and `ana_li`."""
    return tuple(word.casefold() for word in names.words(name)) or (name,)


def _is_one_student_on_moodle(groups: list[list[Claim]]) -> bool:
    """Moodle gives a student a new number in each assignment, so separate downloads must be joined by name."""
    downloads = {(claims[0].item.files[0].root, claims[0].item.parents) for claims in groups}
    is_moodle = all(claims[0].account and claims[0].account.platform == "Moodle" for claims in groups)
    work = ([file for claim in claims for file in claim.item.files] for claims in groups)
    return is_moodle and len(downloads) == len(groups) and not repeated_lessons(work)
