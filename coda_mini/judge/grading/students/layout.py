"""Finds where in a tree of folders the students are: which folders are one student's, and which hold several.

The evidence is that one student has one notebook for a lesson, apart from copies and drafts. A folder in which
notebooks for one lesson bear different names either holds several students, or is doubtful. It is never graded as one
student's on a guess.
"""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from coda_mini.judge.grading.collect_files import clean
from coda_mini.judge.grading.students import names
from coda_mini.judge.grading.students.platforms import Uploads, upload_of
from coda_mini.judge.grading.submitted_file import Submission, lessons_of, repeated_lessons, some


@dataclass(eq=False)
class Item:
    """A file, or a folder or zip with all that is in it."""

    depth: int  # of its name among each file's parts
    files: list[Submission]

    @property
    def name(self) -> str:
        return self.files[0].parts[self.depth]

    @property
    def parents(self) -> tuple[str, ...]:
        return (holder(self.files[0].root), *self.files[0].parts[: self.depth])

    @property
    def path(self) -> str:
        return str(self.files[0].root.joinpath(*self.files[0].parts[: self.depth + 1]))

    @cached_property
    def holds_files(self) -> bool:
        return any(file.is_folder or len(file.parts) > self.depth + 1 for file in self.files)

    @property
    def is_folder(self) -> bool:
        """A zip is named as a file is, by whoever made it."""
        return self.holds_files and not self.name.lower().endswith(".zip")

    @cached_property
    def notebooks(self) -> list[Submission]:
        return [file for file in self.files if file.is_notebook]

    @cached_property
    def lessons(self) -> set[str]:
        return lessons_of(self.files)

    @cached_property
    def naming_words(self) -> list[str]:
        return names.naming_words(self.name, self.lessons)

    @cached_property
    def authors(self) -> dict[Submission, str]:
        """For each notebook inside, the words of its path that may name someone other than this folder does."""
        stems = {(len(file.parts), PurePath(file.name).stem) for file in self.notebooks}
        # A student who handed in work.pdf in place of work.ipynb counts as well.
        work = [file for file in self.files if (len(file.parts), PurePath(file.name).stem) in stems]
        notebook_folders = {file.parts[:-1] for file in self.notebooks}
        work = [
            file for file in work if file.is_notebook or not (file.is_folder or file.parts[:-1] in notebook_folders)
        ]
        found = {file: " ".join(self._other_naming_words(file)) for file in work}
        return {file: author for file, author in found.items() if author}

    def _other_naming_words(self, file: Submission) -> Iterator[str]:
        own = [names.fold(word) for word in self.naming_words]
        for depth, part in enumerate(file.parts[self.depth + 1 :]):
            may_be_a_student = depth == 0 and (is_section(self.name) or not own)
            number = names.without_lessons(names.stem(part), self.lessons)
            if is_section(self.name) and re.fullmatch(r"\d\d", number):  # a seat
                yield number
            for word in names.naming_words(part, self.lessons):
                folded = names.fold(word)
                is_user_name = not word.istitle() and any(len(name) > 3 and name in folded for name in own)  # amuller
                is_title = names.is_topic(word) and not may_be_a_student
                if folded not in own and not is_user_name and not is_title:
                    yield word


def holder(root: Path) -> str:
    """The name of the folder or zip that was given. A learner's exercises/ goes by the folder that it is in."""
    parts = [clean(part) for part in root.resolve().parts[1:]]
    if root.is_file():
        parts[-1] = names.tidy(names.without_descriptions(names.stem(parts[-1]), ())) or parts[-1][: -len(".zip")]
    return next((part for part in reversed(parts) if part != "exercises"), "learner")


def is_section(name: str) -> bool:
    """Whether a folder is named as part of a class is: `Group A`, `Monday`."""
    return any(re.sub(r"\d+$", "", word) in names.SECTIONS for word in names.folded_words(name))


def items(files: Sequence[Submission], depth: int) -> list[Item]:
    by_name: dict[str, list[Submission]] = defaultdict(list)
    for file in files:
        if len(file.parts) > depth:
            by_name[file.parts[depth]].append(file)
    return [Item(depth, found) for found in by_name.values()]


def students_items(files: Sequence[Submission], uploads: Uploads, doubts: list[str]) -> list[Item]:
    """The files and folders that each belong to one student. Adds to `doubts` each folder that may not."""
    found, levels = [], [items(files, 0)]
    while levels:
        level = levels.pop()
        with_work = [item for item in level if item.notebooks]
        folders = [item for item in with_work if item.holds_files and item.name not in uploads]
        usual = _usual_file_names(folders)
        opened = [one for one in folders if _holds_students(one, uploads, usual, is_alone=len(with_work) == 1)]
        if any(is_section(folder.name) for folder in opened):  # then so do the other sections, however small
            sections = [item for item in level if item.holds_files and is_section(item.name) and item not in opened]
            opened += [section for section in sections if section.authors or not section.notebooks]
            doubts += [_mixed_sections(section, opened[0]) for section in sections if section not in opened]
        if any(map(_names_nobody, opened)):  # and so does a week in which nobody handed in a notebook
            empty = [item for item in level if item.holds_files and not item.notebooks and item not in opened]
            opened += [folder for folder in empty if _names_nobody(folder)]
        doubts += _doubts_about([folder for folder in folders if folder not in opened], uploads, usual)
        levels += [items(folder.files, folder.depth + 1) for folder in opened]
        is_class_inside = len(with_work) == 1 and bool(opened)  # then a folder beside it, such as rubric/, is nobody's
        found += [item for item in level if item not in opened and (item.name in uploads or not is_class_inside)]
    return found


def _holds_students(folder: Item, uploads: Uploads, usual: set[str], is_alone: bool) -> bool:
    on_platform = {upload.accounts for file in folder.files if (upload := upload_of(file, uploads))}
    is_anonymous = _names_nobody(folder)
    if on_platform:
        return len(on_platform) > 1 or is_alone or is_anonymous or is_section(folder.name)
    if is_section(folder.name):
        return bool(_rivals(folder, usual))
    if is_anonymous:
        holds_a_name = any(len(author) > 1 and names.fold(author) not in usual for author in folder.authors.values())
        is_wrapper = is_alone and not names.tidy(names.without_descriptions(folder.name, folder.lessons))
        inner = items(folder.notebooks, folder.depth + 1)
        return holds_a_name or is_wrapper or bool(repeated_lessons(item.files for item in inner))
    # Zipping a class's folder wraps it in one more, of any name.
    is_zipped = folder.files[0].root.is_file()
    return is_alone and is_zipped and bool(_rivals(folder, usual))


def _names_nobody(folder: Item) -> bool:
    """`Week 2` and `late` do. A user name such as `ps45` does not, and nor does a seat number such as `07`."""
    name = names.stem(folder.name)
    if re.fullmatch(r"(?i)[a-z]{0,2}\d+", name):
        is_lesson = not names.tidy(names.without_lessons(name, folder.lessons))
        is_year = re.fullmatch(r"20\d\d", name) is not None
        return (is_lesson or is_year or not folder.naming_words) and bool(_rivals(folder, set()))
    is_an_export = re.fullmatch(r"assignment_\d+_export", name) is not None  # Gradescope's
    return is_an_export or not folder.naming_words


def _usual_file_names(folders: list[Item]) -> set[str]:
    """A name that is the only one in each of several folders is the handout's, and no student's."""
    students = [folder for folder in folders if not _names_nobody(folder) and not is_section(folder.name)]
    sole = [set(map(names.fold, folder.authors.values())) for folder in students]
    counts = Counter(author for found in sole if len(found) == 1 for author in found)
    return {author for author, count in counts.items() if count > 1}


def _rivals(folder: Item, usual: set[str]) -> list[Submission]:
    """Files in a folder that are for one lesson, and bear different names."""
    if not is_section(folder.name):
        usual = usual | set(string.ascii_lowercase)  # a.ipynb and b.ipynb are versions
    for lesson in sorted(folder.lessons):
        by_author = {
            names.fold(author): file
            for file, author in folder.authors.items()
            if (lesson in file.lessons or not file.is_notebook) and names.fold(author) not in usual
        }
        if len(by_author) > 1:
            return list(by_author.values())
    return []


def _doubts_about(folders: list[Item], uploads: Uploads, usual: set[str]) -> Iterator[str]:
    plain = [folder for folder in folders if set(map(names.fold, folder.authors.values())) <= usual]
    most_are_students = 2 * len(plain) >= len(folders)
    for folder in folders:
        rivals = _rivals_in_section(folder, len(folders) == 1) if is_section(folder.name) else _rivals(folder, usual)
        if not is_section(folder.name) and _are_titles(rivals, folder, most_are_students):
            rivals = []
        rivals = rivals or _rivals_one_folder_down(folder, usual)
        is_on_platform = any(upload_of(file, uploads) for file in folder.files)
        if len(rivals) > 1 and not is_on_platform:
            inside = some("/".join(file.parts[folder.depth + 1 :]) for file in rivals)
            yield (
                f"{folder.path} holds {inside}, which may be one student's or several students'. If one's, move out "
                "the files that should not count. If several, move them up out of that folder."
            )


def _rivals_in_section(folder: Item, is_alone: bool) -> list[Submission]:
    """In `Group A`, a number or a capitalised name is doubtful beside any other notebook, whatever their lessons."""
    by_author = {folder.authors.get(file, ""): file for file in folder.notebooks if file.lessons}
    may_be_the_class = is_alone and len(by_author.keys() - {""}) > 1
    has_a_name = any(author and not author.islower() for author in by_author)
    return list(by_author.values()) if has_a_name or may_be_the_class else []


def _are_titles(rivals: list[Submission], folder: Item, among_students: bool) -> bool:
    """`Gemm` and `Kernels` are titles. So are `foo` and `bar` beside answers with no name, which are the folder's."""
    authors = [folder.authors.get(file, "") for file in rivals]
    if all(names.is_topic(word.lower()) for author in authors for word in author.split()):
        return True
    are_lower_case = all(author.islower() and not names.has_digit(author) for author in authors)
    has_plain_answers = any(file.has_answers and file not in folder.authors for file in folder.notebooks)
    return among_students and are_lower_case and has_plain_answers


def _rivals_one_folder_down(folder: Item, usual: set[str]) -> list[Submission]:
    """`Ana/Ben/work` beside `Ana/work` may be Ben's folder, dropped into Ana's."""
    for inner in items(folder.notebooks, folder.depth + 1):
        authors = {names.fold(folder.authors[file]) for file in inner.files if file in folder.authors}
        inner_words = {names.fold(word) for word in inner.naming_words if not names.is_topic(word.lower())}
        bears_a_name = any(inner_words.intersection(author.split()) for author in authors - usual)
        is_written_alike = all(style(inner.name) == style(folder.name) for style in (str.islower, names.has_digit))
        if inner.holds_files and bears_a_name and is_written_alike:
            outside = [file for file in folder.notebooks if file not in inner.files and file.has_answers]
            if rivals := [file for file in outside if inner.lessons.intersection(file.lessons)]:
                return [*rivals, *inner.files]
    return []


def _mixed_sections(section: Item, other: Item) -> str:
    return (
        f"{other.path} holds several students, but no name is on {section.notebooks[0].path}. "
        "Put the student's name in that file's name."
    )
