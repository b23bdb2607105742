"""Random classes, handed in as platforms and people name things, with each file's true author."""

import unicodedata
from dataclasses import dataclass

PEOPLE = [
    "Ana", "Ana Li", "Ana Li Wu", "Bo Li", "Ann", "Anna Müller", "José Núñez", "李明", "Ольга Иванова", "Di",
    "Seán O'Brien", "Mary-Jane van der Berg", "Søren Ødegård", "Nguyễn Văn An", "Mark Best", "Will May", "Al",
]  # fmt: skip
LESSONS = {"02": "02_scale_commutation", "03": "03_reductions_in_pieces"}


@dataclass(frozen=True)
class Student:
    name: str
    number: int

    @property
    def user(self):
        return self.name.lower().replace(" ", "_").replace("'", "")

    @property
    def surname_first(self):
        *given, surname = self.name.lower().split()
        return "".join(filter(str.isalnum, surname + "".join(given)))


# {copy} is where a second attempt differs from the first.
SCHEMES = {
    "folders": "{name}/{file}{copy}.ipynb",
    "folders of user names": "{user}/{file}{copy}.ipynb",
    "folders of numbers": "{id}/{file}{copy}.ipynb",
    "seats": "seat{seat:02}/{file}{copy}.ipynb",
    "whole course": "{name}/coda-course/exercises/{stem}{copy}.ipynb",
    "folder for each attempt": "{name}/attempt {attempt}/{file}.ipynb",
    "name first": "{name}_{lesson}{copy}.ipynb",
    "name and title": "{user}_{stem}{copy}.ipynb",
    "name last": "{stem}_{name}{copy}.ipynb",
    "number first": "{id}_{name}_{lesson}{copy}.ipynb",
    "numbered students": "student_{seat:02}_{stem}{copy}.ipynb",
    "course code": "CS_101_2026_{name}_{lesson}{copy}.ipynb",
    "course code and number": "cs_101_{id}_{user}_{lesson}{copy}.ipynb",
    "homework": "{name} HW{week}{copy}.ipynb",
    "week": "Week {week} - {name}{copy}.ipynb",
    "dated": "{name}_{lesson}_2026-02-0{attempt}.ipynb",
    "week folders": "Week {week}/{name}/{file}{copy}.ipynb",
    "lesson folders": "{stem}/{name}{copy}.ipynb",
    "groups": "Group {group}/{name}_{lesson}{copy}.ipynb",
    "groups of folders": "Section {group}/{name}/{file}{copy}.ipynb",
    "e-mail": "{user}@uni.edu_{lesson}{copy}.ipynb",
    "Google Classroom": "{name} - Fused kernels {week}{copy}.ipynb",
    "Google Forms": "{stem} - {name}{copy}.ipynb",
    "GitHub Classroom": "hw{week}-submissions/hw{week}-{user}/{stem}{copy}.ipynb",
    "nbgrader": "submitted/{user}/ps{week}/{file}{copy}.ipynb",
    "Teams": "Submitted files/{name}/Week {week}/Version {attempt}/{file}.ipynb",
    "Moodle": "Week {week}/{name}_{week}{id}_assignsubmission_file/{file}{copy}.ipynb",
    "Moodle, flat": "{name}_{id}_assignsubmission_file_{file}{copy}.ipynb",
    "Canvas": "{surname_first}_{id}_{upload}_{file}.ipynb",
    "Blackboard": "Week {week}_{user}_attempt_2026-02-0{attempt}-12-00-59_{file}.ipynb",
    "Blackboard, numbers": "Lab_2026_{id}_attempt_2026-02-0{attempt}-12-00-59_{file}.ipynb",
    "Brightspace": "{id}-55{week} - {name} - Feb {attempt}, 2026 905 AM - {file}.ipynb",
    "Brightspace, folders": "{id}-55{week} - {name} - {attempt} February, 2026 1405/{file}.ipynb",
}
WRAPPERS = ["", "", "", "submissions/", "Autumn class/", "Kernels/"]
COPIES = [" (1)", "(2)", "-Copy1", " - Copy", " copy", " 2", "-1", "_final", "_v2", " again", "_fixed"]
FILES = ["{stem}", "{stem}", "work{week}", "Untitled{week}", "{user}_{lesson}", "hw{week}", "kernels{week}"]


def random_class(rng, scheme):
    """The students, and each file's path with its author and its lesson's number."""
    names = rng.sample(PEOPLE, rng.choice([1, 2, 2, 3, 5, 9]))
    students = [Student(name, 48200 + seat) for seat, name in enumerate(names, start=1)]
    lessons = rng.choice([["02"], ["02"], ["02", "03"]])
    pattern, files = rng.choice(WRAPPERS) + SCHEMES[scheme], {}
    for seat, student in enumerate(students, start=1):
        file = rng.choice(FILES)
        for lesson in lessons if rng.random() < 0.8 else [rng.choice(lessons)]:
            for attempt in range(1, rng.choice([2, 2, 2, 3])):
                fields = {
                    "name": student.name, "user": student.user, "surname_first": student.surname_first,
                    "id": student.number, "seat": seat, "group": "AB"[seat % 2], "lesson": lesson,
                    "stem": LESSONS[lesson], "week": int(lesson), "attempt": attempt, "upload": 900_000 + len(files),
                    "copy": rng.choice(COPIES) if attempt > 1 else "",
                }  # fmt: skip
                path = pattern.format(**fields, file=file.format(**fields))
                files[unicodedata.normalize(rng.choice(["NFC", "NFD"]), path)] = student, lesson
    return students, files
