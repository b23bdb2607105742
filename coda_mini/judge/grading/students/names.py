"""Reads one file's or folder's name: which words may name a person, and which only describe the work."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable

from coda_mini.course.lessons import LESSONS

GAP = "/"  # stands where a description was taken out of a name. No file's name can hold one
_ENDING = re.compile(r"(?i)(\.(ipynb|txt|json|zip|pdf|html?|py|md|docx?|rar|7z|tar|gz|tgz))+$")
# What browsers, Jupyter, Colab, Windows and macOS add to the name of a second copy.
_COPY = re.compile(
    r"(?i)(?: ?\((\d{1,2})\)|(?: - |[-_ ])(?:copy|kopie|copie|copia) ?\(?(\d{0,4})\)?)$"
    r"|^(?:copy of|kopie von|copie de|copia de) ()"
)
_BARE_COPY = re.compile(r"[- ]([1-9]\d?)$")  # as macOS and Safari write it
_DATE = r"20\d\d[-_.][01]\d[-_.][0-3]\d(?:(?:[-_ T]| at )\d\d(?:[-_.:]?\d\d){1,2})?|20\d{6}[-_T]\d{4,6}(?:Z-\d{3})?"
# These count as dates only after a word. Alone, 20260131 may be a student's number, and jan31 a user name.
_SHORT_DATE = r"(?i)(?<=\w[-_ ])(20\d\d[01]\d[0-3]\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) ?\d\d?)(?!\d)"
_NUMBERED = "week|wk|hw|homework|lab|lesson|exercises?|ex|assignment|ps|pset|sheet|part|version|v|attempt|try|draft"
# These describe the work wherever they stand, so they are never part of a student's name.
_DESCRIPTION = (
    rf"{_DATE}|(?:{_NUMBERED})[-_ ]?\d{{1,2}}[a-c]?|coda-course|untitled\d*|lesson|exercises?|solutions?|answers"
    r"|(?:re)?submissions?|(?:home)?work|assignment|notebook|final|draft|revised|updated|corrected"
)


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


# With a number or a letter after it, one of these is a name in itself: student 7, Team B.
ROLES = _vocabulary("student seat user learner participant candidate pair team group gruppe groupe grupo")
# A folder with one of these in its name holds part of a class.
SECTIONS = _vocabulary(
    "group gruppe groupe grupo team section sec class cohort tutorial tutor seminar session period room campus "
    "monday tuesday wednesday thursday friday saturday sunday morning afternoon evening"
)
# These are seldom names. They are kept in a name, but two files that differ only in them may be one student's.
_ORDINARY = _vocabulary(
    f"{_NUMBERED.replace('|', ' ').replace('?', '')} exercise assignments project task unit module problem set course "
    "work notebook notebooks solution solutions answer answers submission submissions submitted resubmission "
    "resubmit resubmitted resit redo retry late early on time ontime extension extensions handin handins hand in "
    "final draft revised revision rev updated update corrected fixed fix edited old older new newer latest last "
    "two three first second third next other another again original backup backups bak copy saved autosave checkpoint "
    "done finished complete completed solved unfinished incomplete wip working broken wrong right correct real "
    "actual blank empty template starter handout scratch test tests temp tmp notes practice experiments "
    "untitled my mine the of for and with this one main master code src repo file files folder attachment "
    "attachments download downloads desktop documents drive shared colab jupyter coda mini ipynb export archive "
    "email emails emailed mail inbox misc extra extras more all batch round upload uploads received collected graded "
    "ungraded grade grading to students subs gradebook spring autumn fall term semester"
)
_TOPICS = frozenset(word for lesson in LESSONS for word in re.findall(r"[a-z]{4,}", f"{lesson.stem} {lesson.outcome}"))
_LETTERS_WITHOUT_ACCENTS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_GERMAN = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def words(name: str) -> list[str]:
    """The words of a name, as written. `AnaLi` is two."""
    name = re.sub(r"(?<=[a-zà-öø-ÿ])(?=[A-ZÀ-ÖØ-Þ])", " ", re.sub("['’]", "", name))
    return re.findall(r"[^-\s_.,;:()\[\]{}+&#@/–—]+", name)


@functools.lru_cache(maxsize=2**16)
def fold(text: str) -> str:
    """Without case and accents."""
    decomposed = unicodedata.normalize("NFKD", text.casefold().translate(_LETTERS_WITHOUT_ACCENTS))
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed))


def folded_words(name: str) -> tuple[str, ...]:
    return tuple(map(fold, words(name)))


def spellings(name: str) -> set[str]:
    """The ways to type a name as one word: for Ana Müller, `anamuller`, `mullerana`, `anamueller` and `muellerana`."""
    found = set()
    for variant in (words(name), [word.casefold().translate(_GERMAN) for word in words(name)]):
        folded = [fold(word) for word in variant]
        starts = [0] if has_digit(name) else range(len(folded))
        found |= {"".join(folded[start:] + folded[:start]) for start in starts}
    return found


def common_start(texts: Iterable[str]) -> str:
    columns = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in columns)


def has_digit(text: str) -> bool:
    return any(letter.isdigit() for letter in text)


def stem(file_name: str) -> str:
    """A file's name without its ending and its copy number."""
    name = _ENDING.sub("", file_name)
    while (shorter := _COPY.sub("", name)) != name:
        name = shorter
    return name


def without_lessons(name: str, lessons: Iterable[str], keep_number: bool = False) -> str:
    """`name` with a gap for each mention of these lessons. `keep_number` spares a bare `02`, as in `student_02`."""
    for lesson in sorted(lessons):
        numbered = re.fullmatch(r"(\d\d)([a-z]?)_(.+)", lesson)
        title = r"[-_ ]?".join(map(re.escape, re.split(r"[-_ ]", numbered[3] if numbered else lesson)))
        mentions = [title]
        if numbered and not keep_number:
            digits, letter = numbered[1], numbered[2]
            number = rf"(?:lesson|exercises?|ex|lab|hw)[-_ ]?0?{int(digits)}{letter}|{digits}{letter}"
            number += f"|{int(digits)}{letter}" if letter else ""
            # The number goes once, and with the title if it is there, so that `student_04_04_title` keeps its own.
            mentions = [rf"(?:(?:{number})[-_ .]+)?{title}", number]
        for mention in mentions:
            name, found = re.subn(_as_whole_words(mention), GAP, name, count=1)
            if found:
                break
    return name


def without_descriptions(name: str, lessons: Iterable[str], keep_number: bool = False) -> str:
    """`name` with a gap for its lesson, its date, and words such as `final` or `week 2`."""
    name = re.sub(_as_whole_words(_DATE), GAP, name)  # first, because a month may look like a lesson's number
    return re.sub(_as_whole_words(_DESCRIPTION), GAP, without_lessons(name, lessons, keep_number))


def _as_whole_words(pattern: str) -> str:
    return rf"(?i)(?<![^\W_])(?:{pattern})(?![^\W_])"


def tidy(name: str) -> str:
    """Closes the gaps in a name."""
    name = re.sub(r"\(\s*\)|\[\s*\]", "", name.replace(GAP, ""))
    name = re.sub(r"([-_ ])[-_ ]+", r"\1", name).strip("-_ .")
    return re.sub(r"^[(\[]([^()\[\]]*)[)\]]$", r"\1", name)


def is_ordinary(word: str, lessons: Iterable[str] = ()) -> bool:
    """Whether a word is more likely to describe a file than to name its author, as `old`, `try3` and `2026` are."""
    word = fold(word)
    is_count = re.fullmatch(r"\d{1,2}(st|nd|rd|th)?|20\d\d", word) is not None
    in_title = any(len(word) > 3 and word in folded_words(lesson) for lesson in lessons)
    return is_count or in_title or re.sub(r"(?<=\D)\d{1,2}$", "", word) in _ORDINARY


def is_topic(word: str) -> bool:
    """Whether a word is one of the course's own, as `gemm` and `kernels2` are. `Block` may be a surname."""
    singular = fold(word).rstrip("0123456789").removesuffix("s")
    return not word.istitle() and not _TOPICS.isdisjoint({singular, f"{singular}s"})


def is_full_name(name: str) -> bool:
    """Whether this is written as `Ana Li` is, whatever its words mean."""
    return " " in name and all(word.isalpha() and word.istitle() for word in name.split(" "))


def naming_words(name: str, lessons: Iterable[str]) -> list[str]:
    """The words of a file's or folder's name that may name a person or a group. `Team 3` counts as one word."""
    name = re.sub(rf"(?i)(?<![^\W_])({'|'.join(ROLES)})[-_ ](\d+|[a-z])(?![^\W_])", _as_one_word, stem(name))
    name = re.sub(_SHORT_DATE, GAP, name)
    return [word for word in words(without_descriptions(name, lessons)) if not is_ordinary(word, lessons)]


def _as_one_word(role: re.Match[str]) -> str:
    return role[1] + role[2].lower()


def copy_number(name: str, others: Iterable[str]) -> int:
    """0 for an original, and n for its nth copy. Among `others` that hold `work`, macOS's `work 2` is a copy too."""
    name = _ENDING.sub("", name)
    if copy := _COPY.search(name):
        return int("".join(filter(None, copy.groups())) or 1)
    copy = _BARE_COPY.search(name)
    originals = {_BARE_COPY.sub("", stem(other)) for other in others if stem(other) != name}
    return int(copy[1]) if copy and name[: copy.start()] in originals else 0


def version_number(path: str) -> int | None:
    found = re.findall(_as_whole_words(r"(?:version|v|attempt|try|draft)[-_ ]?(\d{1,2})"), path)
    return int(found[-1]) if found else None


def date_in(path: str) -> str | None:
    """The last date that is written year first, as digits that sort by time."""
    found = re.findall(_as_whole_words(_DATE), path)
    return re.sub(r"\D", "", found[-1])[:14].ljust(14, "0") if found else None
