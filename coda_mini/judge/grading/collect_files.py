"""Walks a folder or a zip and reads the files handed in. Nothing is unpacked to disk, and nothing is changed."""

import io
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from coda_mini.judge.grading.results import GradingError
from coda_mini.judge.sandbox.limits import MB
from coda_mini.workshop.notebook_io import MAX_BYTES

MAX_UNPACKED, MAX_ENTRIES, MAX_INNER_ZIP, MAX_ZIP_DEPTH = 2000 * MB, 50_000, 200 * MB, 3
MAX_PATH = 1000  # characters
NOTEBOOK_ENDINGS = (".ipynb", ".ipynb.txt", ".ipynb.json")  # a browser may add its own
GRADESCOPE_METADATA = "submission_metadata.yml"  # the one file that is read and is no notebook
_CLUTTER = {"__MACOSX", "__pycache__", "node_modules", "site-packages", "Thumbs.db", "desktop.ini"}
_LINK = "is a link, which is not followed. Hand in the file itself."
_TOO_DEEP = f"holds a path of over {MAX_PATH:,} characters. Hand in the notebook alone."
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, OverflowError)


@dataclass(frozen=True)
class Entry:
    """A notebook with its `content`, a file with a `problem`, or else any other file or folder."""

    parts: tuple[str, ...]  # its path below what was given; a zip counts as a folder
    modified: float = 0.0
    content: bytes | None = None
    problem: str = ""
    is_folder: bool = False


class _Refused(Exception):
    pass


def collect(path: Path, skip: Path | None = None) -> Iterator[Entry]:
    """Everything in `path`, in a fixed order, apart from the folder `skip`."""
    if path.is_dir():
        yield from _folder(path, (), skip and skip.resolve())
    elif not path.exists():
        raise GradingError(f"{path} does not exist. Give a notebook, a folder of them, or a zip.")
    elif path.suffix.lower() == ".zip":
        try:
            with path.open("rb") as file:
                yield from _Unzipper().entries(file, (), 1)
        except _Refused as refusal:
            raise GradingError(f"{path} {refusal}") from None
    else:
        yield from _file(path.resolve(), (clean(path.name),), is_read=True)


def clean(name: str) -> str:
    """One spelling for a name, whether a Mac or anything else wrote it, with nothing in it that cannot be shown."""
    raw = name.encode(errors="surrogateescape")  # the bytes of a name that the locale could not read
    try:
        name = raw.decode()
    except UnicodeDecodeError:
        name = raw.decode("latin-1")
    composed = unicodedata.normalize("NFC", name)
    return "".join(letter if letter.isprintable() else " " for letter in composed).strip() or "_"


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _is_read(name: str) -> bool:
    return name.lower().endswith(NOTEBOOK_ENDINGS) or name == GRADESCOPE_METADATA


def _folder(folder: Path, parts: tuple[str, ...], skip: Path | None) -> Iterator[Entry]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:  # the instructor's to mend, and no student's fault
        raise GradingError(f"{folder} cannot be read: {error.strerror}.") from None
    for path in paths:
        inner = (*parts, clean(path.name))
        if _is_clutter(path.name) or (not path.is_symlink() and path.resolve() == skip):
            continue
        if path.is_symlink():  # it could point at the solutions, or at another student's work
            yield Entry(inner, problem=_LINK)
        elif len("/".join(inner)) > MAX_PATH:
            yield Entry(inner[:2], problem=_TOO_DEEP)
        elif path.is_dir():
            yield Entry(inner, is_folder=True)
            yield from _folder(path, inner, skip)
        elif path.suffix.lower() == ".zip" and path.is_file():
            with path.open("rb") as file:
                yield from _Unzipper().inner_entries(file, inner, 1)
        else:
            yield from _file(path, inner, _is_read(path.name))


def _file(path: Path, parts: tuple[str, ...], is_read: bool) -> Iterator[Entry]:
    if is_read and path.is_file():  # reading a pipe would wait for ever
        with path.open("rb") as file:
            yield Entry(parts, path.stat().st_mtime, file.read(MAX_BYTES + 1))
    else:
        yield Entry(parts)


class _Unzipper:
    """Reads a zip and the zips within it, under one allowance."""

    def __init__(self) -> None:
        self.size = self.count = 0

    def inner_entries(self, source: IO[bytes], parts: tuple[str, ...], depth: int) -> Iterator[Entry]:
        """For a student's own zip, whose refusal must not cost the class."""
        before = self.size, self.count
        try:
            yield from self.entries(source, parts, depth)
        except _Refused as refusal:
            self.size, self.count = before
            yield Entry(parts, problem=str(refusal))

    def entries(self, source: IO[bytes], parts: tuple[str, ...], depth: int) -> Iterator[Entry]:
        try:
            self._allow(0, _files_declared(source))  # ZipFile would first build its list, however long
            archive = zipfile.ZipFile(source)
        except _DAMAGE as error:
            raise _Refused(f"is cut short or is not a zip ({error}). Download or make it again.") from None
        with archive:
            members = [(_path_in_zip(member), member) for member in archive.infolist()]
            size = sum(member.file_size for _, member in members)
            self._allow(size, len(members))
            self.size, self.count = self.size + size, self.count + len(members)
            if parts:
                yield Entry(parts, is_folder=True)
            for names, member in sorted(members, key=lambda pair: pair[0]):
                if names and not any(map(_is_clutter, names)):
                    yield from self._member(archive, member, (*parts, *map(clean, names)), depth)

    def _allow(self, size: int, count: int) -> None:
        if self.size + size > MAX_UNPACKED or self.count + count > MAX_ENTRIES:
            limit = f"{MAX_UNPACKED // MB:,} MB or {MAX_ENTRIES:,} files"
            raise _Refused(f"unpacks to more than {limit}. Leave out all but the notebooks, or split it.")

    def _member(
        self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, parts: tuple[str, ...], depth: int
    ) -> Iterator[Entry]:
        is_zip = parts[-1].lower().endswith(".zip")
        if member.is_dir() or not (is_zip or _is_read(parts[-1])):
            yield Entry(parts, is_folder=member.is_dir())
            return
        if problem := _why_not_read(member, is_zip, depth):
            yield Entry(parts, problem=problem)
            return
        try:
            with archive.open(member) as file:
                content = file.read((MAX_INNER_ZIP if is_zip else MAX_BYTES) + 1)
        except _DAMAGE as error:
            yield Entry(parts, problem=f"is damaged inside its zip ({error}). Download or make the zip again.")
            return
        if is_zip:
            yield from self.inner_entries(io.BytesIO(content), parts, depth + 1)
            return
        modified = 0.0
        with suppress(ValueError):  # some tools write a date of zeros
            modified = datetime(*member.date_time, tzinfo=UTC).timestamp()
        yield Entry(parts, modified, content)


def _files_declared(file: IO[bytes]) -> int:
    """The count in a zip's closing record, or in the 64-bit one that stands 76 bytes before that. 0 if it has none."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - 2**17))  # a comment of up to 64 kB may follow
    before, found, closing = file.read().rpartition(b"PK\5\6")
    if before[-20:-16] == b"PK\6\7":
        return int.from_bytes(before[-44:-36], "little") if before[-76:-72] == b"PK\6\6" else 0
    return int.from_bytes(closing[6:8], "little") if found else 0


def _why_not_read(member: zipfile.ZipInfo, is_zip: bool, depth: int) -> str:
    if stat.S_ISLNK(member.external_attr >> 16):
        return _LINK
    if member.flag_bits & 1:
        return "has a password. Make the zip again without one."
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack with no bound
        return "is compressed in an unusual way. Unpack the zip, or make it again with the usual method, deflate."
    if is_zip and (depth >= MAX_ZIP_DEPTH or member.file_size > MAX_INNER_ZIP):
        return f"is a zip over {MAX_INNER_ZIP // MB} MB, or within {MAX_ZIP_DEPTH} others. Hand in the notebook alone."
    return ""


def _path_in_zip(member: zipfile.ZipInfo) -> tuple[str, ...]:
    name = member.filename
    if name == "/":  # Dropbox lists the folder itself
        return ()
    if len(name) > MAX_PATH:
        raise _Refused(_TOO_DEEP)
    if not member.flag_bits & 0x800:  # a Mac writes UTF-8 and does not say so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    names = name.replace("\\", "/").split("/")
    if ".." in names or name.startswith(("/", "\\")) or name[1:3] in (":/", ":\\"):
        raise _Refused(f"holds a path that leads outside it, {clean(name)!r}. Make it again from the folder itself.")
    return tuple(part for part in names if part not in ("", "."))
