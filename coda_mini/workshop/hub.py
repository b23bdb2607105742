"""A room on JupyterHub: a system account and a copy of the course for each learner, and collecting their work."""

import fcntl
import grp
import importlib.util
import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from coda_mini.files import write_atomically
from coda_mini.workshop import course_copy, notebook_io

GROUP = "coda-learners"
CONFIG = Path(__file__).with_name("hub_config.py")
DATABASE = "jupyterhub.sqlite"  # JupyterHub's own choice of name
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,30}")
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"  # none that is easily misread
_COPY = "import sys, pathlib, coda_mini.workshop.course_copy as w; w.update(pathlib.Path(sys.argv[1]))"
_SECONDS = 120


class HubError(RuntimeError):
    """The room cannot be set up as asked. The message says what to do."""


def learners() -> list[str]:
    try:
        return sorted(grp.getgrnam(GROUP).gr_mem)
    except KeyError:
        return []


def add(names: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Give each name an account and the course. Yields it with its password, or with None if it had an account."""
    _need_root()
    known = learners()
    for name in names:
        if not _NAME.fullmatch(name):
            raise HubError(f"{name!r} cannot be a login. Use up to 31 of a-z, 0-9, - and _, starting with a letter.")
        if name not in known and _has_account(name):
            raise HubError(f"{name} is already an account on this machine, and not a learner's. Choose another name.")
    try:
        _run([sys.executable, "-c", "import coda_mini"], "nobody")
    except HubError as error:
        raise HubError(
            f"Learners could not run this Python. Install as docs/instructor/workshops.md says. {error}"
        ) from None

    _run(["groupadd", "--force", GROUP])
    for name in dict.fromkeys(names):
        password = None
        if name not in known:
            password = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))
            _run(["useradd", "--create-home", "--shell", "/bin/bash", "--groups", GROUP, name])
            _run(["chpasswd"], input=f"{name}:{password}\n".encode())
        yield name, password  # before the copy, so that a full disk cannot lose the password
        _course(name).parent.chmod(0o700)
        _run([sys.executable, "-c", _COPY, str(_course(name))], name)


def start(state: Path, options: Sequence[str]) -> NoReturn:
    """Become JupyterHub, with its database and secret in `state`."""
    _need_root()
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])  # sudo activates no environment
    if not importlib.util.find_spec("jupyterhub") or not shutil.which("configurable-http-proxy", path=path):
        raise HubError("JupyterHub or its proxy is not installed. docs/instructor/workshops.md has the commands.")
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.set_inheritable(_claim(state), True)  # the hub holds it for as long as it runs
    os.chdir(state)
    command = [sys.executable, "-m", "jupyterhub", f"--config={CONFIG}", *options]
    os.execve(sys.executable, command, os.environ | {"PATH": path})


def collect(out: Path) -> Iterator[str]:
    """Copy each learner's saved exercises to a folder under `out`. Yields a line about each."""
    _need_root()
    if not (names := learners()):
        raise HubError("There are no learners. Make their accounts with `coda-mini hub add`.")
    if out.exists() and any(out.iterdir()):
        raise HubError(f"{out} is not empty, and may hold work collected earlier. Name a new folder.")
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in names:
        (out / name).mkdir()
        for path in sorted((_course(name) / "exercises").glob("[!.]*.ipynb")):
            try:
                # Read as the learner, so that a link cannot fetch what they may not read themselves.
                content = (
                    _run(["head", "-c", str(notebook_io.MAX_BYTES + 1), str(path)], name) if path.is_file() else b""
                )
                modified = path.lstat().st_mtime
            except (HubError, OSError):
                yield f"{name}: left out {path.name!r}, which they cannot read"
                continue
            write_atomically(out / name / path.name, content)
            os.utime(out / name / path.name, (modified, modified))  # of two copies, the grader takes the later
        yield f"{name}: {len(list((out / name).iterdir()))} notebooks"
    if "SUDO_UID" in os.environ:  # so that grading, which runs the learners' code, needs no root
        for path in (*out.rglob("*"), out):
            os.lchown(path, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))


def remove(names: Sequence[str], state: Path) -> None:
    """Delete these learners' accounts, with everything in their homes, and log everyone out of the hub in `state`."""
    _need_root()
    if strangers := [name for name in names if name not in learners()]:
        raise HubError(f"Not in the room: {', '.join(strangers)}. Its learners: {', '.join(learners()) or 'none'}.")
    if state.is_dir():
        # JupyterHub knows a user by name alone, so this seat01's cookie and tokens would open the next seat01's home.
        claim = _claim(state)
        (state / DATABASE).unlink(missing_ok=True)
        os.close(claim)
    for name in dict.fromkeys(names):
        _run(["userdel", "--remove", name])
    if names and not learners():
        _run(["groupdel", GROUP])


def _claim(state: Path) -> int:
    """Lock the folder, until the descriptor that comes back is closed."""
    descriptor = os.open(state, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise HubError(f"A hub is running from {state}. Stop it first, with Ctrl-C where it was started.") from None
    return descriptor


def _course(name: str) -> Path:
    return Path(pwd.getpwnam(name).pw_dir) / course_copy.DEFAULT_FOLDER


def _has_account(name: str) -> bool:
    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def _need_root() -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise HubError("A room uses system accounts, so this needs root on Linux. Run it with sudo.")


def _run(command: list[str], user: str | None = None, **options: Any) -> bytes:
    if user:
        account = pwd.getpwnam(user)
        environment = {"HOME": account.pw_dir, "PATH": os.defpath}
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": [], "env": environment}
    try:
        return subprocess.run(command, cwd="/", capture_output=True, check=True, timeout=_SECONDS, **options).stdout
    except subprocess.CalledProcessError as error:
        raise HubError(f"{command[0]} failed: {error.stderr.decode(errors='replace').strip()[-300:]}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HubError(f"{command[0]} failed: {error}") from None
