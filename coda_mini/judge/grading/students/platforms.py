"""The names that learning platforms give to files and folders. Each says whose work it is, and some say when."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import yaml

from coda_mini.judge.grading.collect_files import clean
from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.grading.students import names
from coda_mini.judge.grading.submitted_file import MOST_COPIES, Submission, lessons_of, some

_MOODLE = re.compile(r"(?P<name>.+)_(?P<id>\d+)_assignsubmission_")
_BLACKBOARD = re.compile(r"(?P<title_and_user>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})")
_BRIGHTSPACE = re.compile(r"(?P<id>\d+)-\d+ - (?P<name>.+?) ?- (?P<rest>.*)")
_CANVAS = re.compile(r"(?P<name>[^\W_][^_ ]*)_(?:LATE_|late_)?(?P<id>\d{3,})_(?P<upload>\d{4,})_(?P<rest>.*)")
# How each month's name begins in English, French, German, Spanish, Portuguese, Italian and Dutch.
_MONTHS = (
    "jan|ene|gen", "feb|fev", "mar|maa|mrt", "apr|avr|abr", "may|mai|mag|mei", "jun|juin|giu",
    "jul|juil|lug", "aug|aou|ago", "sep|set", "oct|okt|out|ott", "nov", "dec|dez|dic",
)  # fmt: skip


@dataclass(frozen=True)
class Account:
    """A student, as a platform names them."""

    platform: str
    name: str
    id: str
    email: str = ""


@dataclass(frozen=True)
class Upload:
    accounts: tuple[Account, ...]  # several for a group's work on Gradescope
    time: str | None = None  # digits that sort by time
    number: int | None = None  # Canvas numbers files in the order that it receives them


Uploads = Mapping[str, Upload]  # by the name of the file or folder
_Lessons = Mapping[str, frozenset[str]]  # for the name of each file and folder, the lessons that it answers


def recognise(files: Sequence[Submission], doubts: list[str]) -> dict[str, Upload]:
    """The names among these files and their folders that a platform made."""
    under: dict[str, list[Submission]] = defaultdict(list)
    for file in files:
        for part in file.parts:
            under[part].append(file)
    lessons = {part: frozenset(lessons_of(found)) for part, found in under.items()}
    # The later of these have the more distinctive patterns, so they prevail.
    return dict([*_canvas(lessons, doubts), *_brightspace(lessons), *_blackboard(lessons), *_moodle(lessons)])


def upload_of(file: Submission, uploads: Uploads) -> Upload | None:
    """The outermost counts, because whatever lies inside it was named by the student."""
    return next((uploads[part] for part in file.parts if part in uploads), None)


def _moodle(lessons: _Lessons) -> Iterator[tuple[str, Upload]]:
    for match in filter(None, map(_MOODLE.match, lessons)):
        yield match.string, Upload((Account("Moodle", match["name"].strip(), match["id"]),))


def _brightspace(lessons: _Lessons) -> Iterator[tuple[str, Upload]]:
    matches = list(filter(None, map(_BRIGHTSPACE.match, lessons)))
    dates = {match: re.match(r"((?! - ).)*20\d\d((?! - ).)*", match["rest"]) for match in matches}
    # With no date, `101-02 - Kernels - Ana` has the same form, but its number is everyone's.
    undated_are_not = _has_several_authors([match for match in matches if not dates[match]], lessons, "id")
    for match, date in dates.items():
        if date or not undated_are_not:
            account = Account("Brightspace", match["name"].strip(), match["id"])
            yield match.string, Upload((account,), _brightspace_time(date[0]) if date else None)


def _brightspace_time(text: str) -> str | None:
    """It is written for the instructor's country, with no colon: `Jan 31, 2025 905 PM`, `31 janvier 2025 21h05`."""
    written = re.fullmatch(r"(.*)(20\d\d)\D+(\d{1,2})[:_.h ]*(\d\d) ?([ap]?).*", names.fold(text))
    day = re.search(r"\d+", written[1]) if written else None
    if not written or not day:
        return names.date_in(text)
    month = next((n for n, start in enumerate(_MONTHS, 1) if re.search(rf"\b({start})", written[1])), None)
    hour = int(written[3]) % 12 + 12 * (written[5] == "p") if written[5] else int(written[3])
    return f"{written[2]}{month:02}{int(day[0]):02}{hour:02}{written[4]}00" if month else None


def _canvas(lessons: _Lessons, doubts: list[str]) -> Iterator[tuple[str, Upload]]:
    """`mullerana_4321_987654_work` has the form of `CS_101_2026_Ana`, so the whole set must behave as Canvas's does."""
    by_name: dict[str, list[re.Match[str]]] = defaultdict(list)
    for match in filter(None, map(_CANVAS.match, lessons)):
        by_name[match["name"]].append(match)
    doubtful = {name for name, matches in by_name.items() if _has_several_authors(matches, lessons, "id")}
    if len(by_name) == 1 and all(len(match["id"]) == 3 for matches in by_name.values() for match in matches):
        # With nothing but cs_101_, different names are doubtful for different lessons too.
        everything = frozenset().union(*lessons.values())
        as_one_lesson = {part: found and everything for part, found in lessons.items()}
        doubtful = {name for name, matches in by_name.items() if _has_several_authors(matches, as_one_lesson, "id")}
    most_are_plain = 2 * len(doubtful) <= len(by_name)
    for name, matches in by_name.items():
        # Canvas writes names in lower case, and gives each file a number of its own.
        numbers = {match["upload"] for match in matches}
        shares_a_year = len(numbers) == 1 and len(matches) > 1 and re.fullmatch(r"20\d\d", matches[0]["upload"])
        uploads = Counter(lesson for match in matches for lesson in lessons[match.string])
        is_the_whole_class = len(by_name) == 1 and max(uploads.values(), default=0) > MOST_COPIES
        is_course_code = shares_a_year or is_the_whole_class or _is_a_department(matches, len(by_name) == 1)
        if is_course_code or _has_several_authors(matches, lessons, "upload"):
            continue
        is_like_a_course = name.isupper() and len(matches[0]["id"]) == 3
        is_repeated = max(uploads.values(), default=0) > 1 and not _has_a_copy(matches)
        is_in_one_case = name.islower() or name.isupper()
        if (name in doubtful and not (most_are_plain and is_in_one_case)) or (is_like_a_course and is_repeated):
            if is_in_one_case and len(matches) <= MOST_COPIES:
                doubts.append(
                    f"{some(match.string for match in matches)} may be one student's files from Canvas, or several "
                    "students'. If one's, keep only the file that should count. If several, begin each with a name."
                )
            continue
        for match in matches:
            yield match.string, Upload((Account("Canvas", name, match["id"]),), number=int(match["upload"]))


def _is_a_department(matches: list[re.Match[str]], is_alone: bool) -> bool:
    """`CS_101_2026` holds a year, and `CS_101_` begins every file. Otherwise capitals may be a student's name."""
    has_a_year = any(re.fullmatch(r"20\d\d", match["upload"]) for match in matches)
    is_everyones_course = is_alone and len(matches[0]["id"]) == 3 and not _has_a_copy(matches)
    return matches[0]["name"].isupper() and (has_a_year or is_everyones_course)


def _has_a_copy(matches: list[re.Match[str]]) -> bool:
    """Canvas calls a student's second `work` `work-1`."""
    file_names = [match["rest"] for match in matches]
    return any(names.copy_number(name, file_names) for name in file_names)


def _has_several_authors(matches: list[re.Match[str]], lessons: _Lessons, field: str) -> bool:
    """Whether files for one lesson that agree in `field` end in different names."""
    authors = defaultdict(set)
    for match in matches:
        for lesson in lessons[match.string]:
            words = names.naming_words(match["rest"], lessons[match.string])
            if author := " ".join(word for word in words if not names.is_topic(word)):
                authors[match[field], lesson].add(names.fold(author))
    return any(len(found) > 1 for found in authors.values())


def _blackboard(lessons: _Lessons) -> Iterator[tuple[str, Upload]]:
    """`Week 2_ana_li_attempt_...`: both the assignment's title and the user name may hold `_`."""
    matches = list(filter(None, map(_BLACKBOARD.match, lessons)))
    answered: dict[str, frozenset[str]] = defaultdict(frozenset)
    for match in matches:
        answered[match["title_and_user"]] |= lessons[match.string]
    evident = _evident_titles(answered)
    shared = _shared_titles(evident, answered)
    for match in matches:
        text = match["title_and_user"]
        title = max([evident[text], *filter(text.startswith, shared)], key=len)
        if " " in evident[text] and title.removeprefix(evident[text]).islower():  # Week 2_ana_li, Week 2_ana_wu
            title = evident[text]
        user = text.removeprefix(title) or text
        yield match.string, Upload((Account("Blackboard", user, user),), match["time"].replace("-", ""))


def _evident_titles(answered: _Lessons) -> dict[str, str]:
    """For each title and user name: its first word, and all up to the last word that no user name would begin with."""
    titles, same_user = {}, defaultdict(list)
    for text, lessons in answered.items():
        *words, _ = text.split("_")
        if any(" " in word for word in words):
            in_title = [" " in word for word in words]
        else:
            in_title = [word.isdigit() or names.is_ordinary(word, lessons) for word in words]
        last = max((index for index, found in enumerate(in_title) if found), default=0)
        titles[text] = "_".join(words[: last + 1]) + "_"
        if lessons and " " not in titles[text]:
            same_user[words[0], text.removeprefix(titles[text]), lessons].append(text)
    for (first_word, *_), texts in same_user.items():
        if len(texts) > 1:  # in HW_12_ab and HW_34_ab, for one lesson, the numbers are the users'
            titles |= dict.fromkeys(texts, f"{first_word}_")
    return titles


def _shared_titles(evident: dict[str, str], answered: _Lessons) -> list[str]:
    """What several students' files begin with is a title too. One student's several assignments end alike instead."""
    alike = defaultdict(list)
    for text, title in evident.items():
        alike[title, answered[text]].append(text)
    shared = [names.common_start(texts).rpartition("_")[0] + "_" for texts in alike.values() if len(texts) > 1]
    if shared or len(evident) < 2:
        return shared
    user = names.common_start(text[::-1] for text in evident)[::-1].partition("_")[2]
    return [text.removesuffix(user) for text in evident if user and " " not in text]


def gradescope(metadata: bytes, path: str) -> dict[str, Upload]:
    """Gradescope names each folder `submission_123`, and lists its students in a file beside them."""
    try:
        # This loader makes only strings, lists and dicts, so it passes over Ruby's tags and keeps an id's zeros.
        submissions = yaml.load(metadata, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return {
            folder: Upload(tuple(map(_gradescope_account, submission[":submitters"])))
            for folder, submission in submissions.items()
            if folder.startswith("submission_") and submission.get(":submitters")
        }
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError):
        raise GradingError(
            f"{path} should say whose each submission is, and is damaged. Export it from Gradescope again."
        ) from None


def _gradescope_account(submitter: dict[str, str]) -> Account:
    email = submitter.get(":email", "")
    return Account("Gradescope", clean(submitter[":name"]), clean(submitter.get(":sid") or email), email)
