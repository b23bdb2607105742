"""The course as static HTML. Each page holds its own style and figures, so one can be sent by itself."""

import base64
import mimetypes
import posixpath
import re
from html import escape, unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from coda_mini.course.lessons import LESSONS
from coda_mini.files import write_atomically
from coda_mini.workshop import course_copy, html_rendering, notebook_io, stubs
from coda_mini.workshop.folder_lock import sole_use_of

INDEX = "index.html"
_OURS = b'<meta name="generator" content="coda-mini">'
_FOLDERS = ("lessons", "exercises", "solutions", "docs", "coda_mini")


def export(out: Path, *, solutions: bool = False, notes: bool = False) -> list[Path]:
    """Write the pages, and remove those of an earlier export that this one leaves out. No other file is changed."""
    originals = course_copy.originals()
    bodies = _bodies(originals, solutions, notes)
    bodies[INDEX] = html_rendering.markdown(_contents(bodies))
    pages = {name: out / _page_for(name) for name in bodies}
    for path in pages.values():
        if path.exists() and not _is_ours(path):
            raise course_copy.WorkspaceError(f"{path} is not from an earlier export. Move it, or name another folder.")

    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    styles = html_rendering.code_styles()
    with sole_use_of(out, *_FOLDERS):
        # First, so that an export which stops half way does not still hold the solutions.
        for path in {path for folder in _FOLDERS for path in (out / folder).rglob("*.html")} - set(pages.values()):
            if _is_ours(path):
                path.unlink()
        for name, body in bodies.items():
            home = None if name == INDEX else "../" * name.count("/") + INDEX
            linked = _relinked(body, name, bodies, originals)
            write_atomically(pages[name], template.render(title=_title(body), home=home, body=linked, styles=styles))
    return list(pages.values())


def _bodies(originals: dict[str, Path], solutions: bool, notes: bool) -> dict[str, str]:
    """The HTML of each file, by its name in a copy of the course."""
    bodies = {}
    for name, path in originals.items():
        folder = name.partition("/")[0]
        if path.suffix == ".md":
            bodies[name] = html_rendering.markdown(path.read_text(encoding="utf-8-sig"))
        elif path.suffix == ".py" and folder == "coda_mini":
            bodies[name] = f"<h1>{escape(name)}</h1>{html_rendering.code(path.read_text(encoding='utf-8-sig'))}"
        elif path.suffix == ".ipynb":
            if folder == "lessons" or (folder == "solutions" and solutions):
                bodies[name] = html_rendering.notebook(notebook_io.read(path), notes)
            if folder == "solutions":  # a checkout's exercises/ may have been filled in
                bodies[f"exercises/{path.name}"] = html_rendering.notebook(stubs.generate(path), notes)
    return bodies


def _contents(bodies: dict[str, str]) -> str:
    lines = [
        "# coda-mini",
        "A course on fused GPU kernels. Each cell shows what it gave when the course was built, and each widget "
        "shows its first picture. To run them, [install the course](docs/install.md).\n",
        "| | Lesson | You will | |\n|--:|:--|:--|:--|",
    ]
    for lesson in LESSONS:
        names = {folder: f"{folder}/{lesson.stem}.ipynb" for folder in ("lessons", "exercises", "solutions")}
        if (page := names.pop("lessons")) in bodies:
            work = ", ".join(f"[{folder}]({name})" for folder, name in names.items() if name in bodies)
            lines.append(f"| {lesson.number} | [{lesson.title}]({page}) | {lesson.outcome} | {work} |")
    lines.append("\n## Also\n")
    others = [name for name in bodies if re.match(r"lessons/\D", name)]
    others += [name for name in bodies if name.startswith("docs/")]
    return "\n".join(lines + [f"- [{_title(bodies[name])}]({name})" for name in others])


def _relinked(body: str, name: str, bodies: dict[str, str], originals: dict[str, Path]) -> str:
    """Point links at pages, make text of those whose target is left out, and put pictures inside the page."""

    def target(address: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(address)))

    def link(match: re.Match[str]) -> str:
        url = urlsplit(match[1])
        if url.scheme or not url.path:
            return match[0]
        if target(url.path) not in bodies:
            return match[2]
        return f'<a href="{_page_for(url.path)}{"#" * bool(url.fragment)}{url.fragment}">{match[2]}</a>'

    def picture(match: re.Match[str]) -> str:
        if not (path := originals.get(target(match[1]))):
            return match[0]
        return f'<img src="data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(path.read_bytes()).decode()}"'

    return re.sub(r'<img src="(?!data:)([^"]*)"', picture, re.sub(r'(?s)<a href="([^"]*)".*?>(.*?)</a>', link, body))


def _page_for(name: str) -> str:
    return posixpath.splitext(name)[0] + ".html"


def _title(body: str) -> str:
    heading = re.search(r"<h1>(.*?)</h1>", body)
    return unescape(re.sub("<.*?>", "", heading[1])) if heading else "coda-mini"


def _is_ours(path: Path) -> bool:
    return path.is_file() and _OURS in path.read_bytes()
