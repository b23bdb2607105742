"""Gives each file to the student on a class list whose name, user name, number or e-mail address is in its path."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from coda_mini.judge.grading.students import layout, names
from coda_mini.judge.grading.students.class_list import Person
from coda_mini.judge.grading.students.platforms import Account, Uploads, upload_of
from coda_mini.judge.grading.submitted_file import Submission, some

_COURSE_CODE = r"(?<![^\W_])[A-Z]{2,5}[-_ ]?\d{3}(?!\d)"
_LONGEST_NAME = 8  # words
_SHORTEST_NUMBER = 4  # digits. A shorter number inside a longer name is more likely a week or a copy


@dataclass(frozen=True)
class _Match:
    people: frozenset[Person] = frozenset()
    others: frozenset[str] = frozenset()  # words beside the name that may make it someone else's
    is_partial: bool = False


class _Index:
    def __init__(self, people: Sequence[Person]) -> None:
        self.by_spelling: dict[str, set[Person]] = defaultdict(set)
        self.by_word: dict[str, set[Person]] = defaultdict(set)
        self.by_id: dict[str, set[Person]] = defaultdict(set)
        for person in people:
            for id in person.ids:
                # Moodle's grading worksheet writes `Participant 81234`.
                for form in (id, id.partition("@")[0], id.removeprefix("Participant ")):
                    self.by_id[_key(form)].add(person)
                    self.by_spelling[_key(form)].add(person)
            if person.full_name.isdigit():
                self.by_id[_key(person.full_name)].add(person)
            for spelling in names.spellings(person.full_name):
                self.by_spelling[_key(spelling)].add(person)
            for word in names.folded_words(person.full_name):
                self.by_word[word].add(person)

    def account(self, account: Account, lessons: Sequence[str]) -> _Match:
        by_name = self.name(account.name, lessons, set())
        by_id = self.by_id.get(_key(account.email)) or self.by_id.get(_key(account.id), set())
        # A platform's number may by chance be another student's number on the list, so the name must not disagree.
        if by_name.people and not by_name.is_partial and by_name.people.isdisjoint(by_id):
            return by_name
        return _Match(by_name.people & by_id or frozenset(by_id)) if by_id else by_name

    def name(self, name: str, lessons: Sequence[str], shared: set[str]) -> _Match:
        """Whom one file's or folder's name names. `shared` are the words that every notebook's path has."""
        stem = names.stem(name)
        for text in (names.without_lessons(stem, lessons), stem):  # the second for `student_02` in lesson 02
            if (match := self._whole_name(text, lessons, shared)).people:
                return match
        return _Match(self._part_of_a_name(name, lessons, shared), is_partial=True)

    def _part_of_a_name(self, name: str, lessons: Sequence[str], shared: set[str]) -> frozenset[Person]:
        """`Ana` for Ana Müller. Every word that may be a name must fit, so that `Ana Smith` is not taken for her."""
        words = names.naming_words(re.sub(_COURSE_CODE, "", name), lessons)
        listed = [word for word in words if names.fold(word) in self.by_word]
        unlisted = [word for word in words if word not in listed and names.fold(word) not in shared]
        is_capitalised = any(word[0].isupper() for word in listed)
        may_be_names = [word for word in unlisted if word.isalpha() and not (is_capitalised and word.islower())]
        if not listed or may_be_names:
            return frozenset()
        return frozenset(set.intersection(*(self.by_word[names.fold(word)] for word in listed)))

    def short_number(self, name: str, lessons: Sequence[str]) -> _Match:
        """A seat's number counts only where it is the whole name, and nothing else in the path names anyone."""
        stem = names.stem(name)
        left = names.without_lessons(stem, lessons)
        number = names.tidy(left) or stem
        is_number = number.isdigit() and not re.search(rf"{names.GAP}[- ]\d", left)  # 02-1 is a copy of 02
        return _Match(frozenset(self.by_id.get(_key(number), ()) if is_number else ()))

    def _whole_name(self, text: str, lessons: Sequence[str], shared: set[str]) -> _Match:
        words = names.words(text)
        covered: dict[Person, set[int]] = defaultdict(set)
        for start in range(len(words)):
            for end in range(start + 1, min(start + _LONGEST_NAME, len(words)) + 1):
                key = _key(" ".join(words[start:end]))
                is_short_number = key.isdigit() and len(words[start]) < _SHORTEST_NUMBER
                if not is_short_number:
                    for person in self.by_spelling.get(key, ()):
                        covered[person].update(range(start, end))
        # `Ana Li Wu` names Ana Li Wu, and not Ana Li.
        people = [one for one, span in covered.items() if not any(span < other for other in covered.values())]
        # `José` names José, and not Jose.
        exact = [one for one in people if _written(one) and _written(one) <= set(map(str.casefold, words))]
        if len(people) > 1 and len({frozenset(covered[one]) for one in people}) == 1:
            in_order = [one for one in exact if _key(one.full_name) in _key(text)]
            people = in_order or exact or people
        span = set().union(*covered.values())
        beside = [words[index] for index in range(len(words)) if index not in span and {index - 1, index + 1} & span]
        is_capitalised = any(words[index][0].isupper() for index in span)
        others = {
            names.fold(word)
            for word in beside
            if word[0].isupper() == is_capitalised and not names.is_ordinary(word, lessons) and word.isalpha()
        }
        return _Match(frozenset(people), frozenset(others - shared))


def _written(person: Person) -> set[str]:
    return {word.casefold() for word in names.words(person.full_name)}


def _key(text: str) -> str:
    """A spreadsheet drops the zeros that a number begins with."""
    key = "".join(names.folded_words(text))
    return key.lstrip("0") or key if key.isdigit() else key


def find(
    files: Sequence[Submission], uploads: Uploads, people: Sequence[Person], doubts: list[str]
) -> dict[str, list[Submission]]:
    """Each listed student's files. Adds to `doubts` each notebook that fits nobody on the list, or several."""
    index = _Index(people)
    paths = [set(names.folded_words(file.name)) for file in files if file.is_notebook]
    shared = set.intersection(*paths) if len(paths) > 1 else set()
    found: dict[str, list[Submission]] = {person.name: [] for person in people}
    variants: dict[tuple[Person, str], dict[object, Submission]] = defaultdict(dict)
    for file in files:
        for match, account in _matches(file, uploads, index, shared):
            if len(match.people) == 1:
                [person] = match.people
                found[person.name].append(file)
                for lesson in file.lessons if file.is_notebook else ():
                    variants[person, lesson].setdefault(account or match.others, file)
            elif file.is_notebook and (match.people or file.has_answers or file.problem):
                doubts.append(_not_one_student(file, match))
    for (person, _), by_variant in variants.items():
        accounts = sum(isinstance(variant, Account) for variant in by_variant)
        if accounts > 1 or len(by_variant) - accounts > 1:
            doubts.append(
                f"{some(file.path for file in by_variant.values())} all fit {person.name}, but may be different "
                "students'. Add the others to the list. If they are one student's, give them the same name."
            )
    return found


def _matches(
    file: Submission, uploads: Uploads, index: _Index, shared: set[str]
) -> Iterator[tuple[_Match, Account | None]]:
    if upload := upload_of(file, uploads):
        found = [(index.account(account, file.lessons), account) for account in upload.accounts]
        may_be_a_course_code = upload.accounts[0].platform == "Canvas" and len(upload.accounts[0].id) == 3  # cs_101_
        if found[0][0].people or not may_be_a_course_code:
            yield from found
            return
    matches = [match for part in file.parts if (match := index.name(part, file.lessons, shared)).people]
    matches = matches or [match for part in file.parts if (match := index.short_number(part, file.lessons)).people][:1]
    if not matches:  # the folder that was given may be the student's own
        yield index.name(layout.holder(file.root), file.lessons, set()), None
        return
    # A student's own folder settles it, whatever she calls the files inside, unless one bears another's whole name.
    whole = [match for match in matches if not match.is_partial]
    people = frozenset.intersection(*(match.people for match in matches))
    people = people or frozenset(itertools.chain(*(match.people for match in {matches[0], *whole})))
    yield _Match(people, matches[0].others), None


def _not_one_student(file: Submission, match: _Match) -> str:
    if match.people:
        fitting = some(sorted(person.name for person in match.people))
        return f"{file.path} fits several students on the list: {fitting}. Put one's full name or ID in its name."
    return (
        f"{file.path} fits nobody on the list. Put the student's name or ID, as listed, in its name, or add them to "
        "the list. Move it out if it should not be graded."
    )
