"""Bubblewrap: a view of the machine that holds Python, this package and one scratch folder, and no network."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from coda_mini.paths import PACKAGE, SOURCE

SCRATCH = Path("/scratch")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu")
_SETTINGS = ("/etc/alternatives", "/etc/fonts", "/etc/hosts", "/etc/ld.so.cache", "/etc/localtime")
# The solutions in a checkout and in an installed package, and the specifications, which are answers in PyTorch.
_ANSWERS = ("solutions", "coda_mini/course/material", "coda_mini/course/exercises")


def import_path() -> list[Path]:
    """Where this Python finds its libraries. The working folder and a checkout hold more than libraries."""
    folders = (Path(entry).absolute() for entry in sys.path if entry)
    private = {Path.cwd(), SOURCE} - {Path(entry) for entry in sys.path if entry.endswith("-packages")}
    return [folder for folder in folders if folder.is_dir() and folder not in private]


@dataclass(frozen=True)
class Sandbox:
    hidden: tuple[Path, ...] = ()  # kept out of sight even if they lie among the libraries

    def wrap(self, command: list[str], scratch: Path, gpu: bool = False) -> list[str]:
        """`command`, made to run with `scratch` as the only place that it can write to."""
        (scratch / "tmp").mkdir(exist_ok=True)
        options = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
        for inside, outside in ((SCRATCH, scratch), ("/tmp", scratch / "tmp"), ("/dev/shm", scratch / "tmp")):
            options += ["--bind", str(outside), str(inside)]
        if gpu:
            options += ["--ro-bind", "/sys", "/sys"]
            for device in (*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")):  # the second under WSL
                options += ["--dev-bind", str(device), str(device)]
        visible = _visible()
        for path in visible:
            options += ["--ro-bind", str(path), str(path)]
        for path in self._masks(visible):
            mask = ["--tmpfs", str(path), "--remount-ro"] if path.is_dir() else ["--ro-bind", "/dev/null"]
            options += [*mask, str(path)]
        # Root owns /proc/sys even with no capabilities, and the other two are memory that no limit counts.
        for folder in ("/proc", "/dev", "/"):
            options += ["--remount-ro", folder]
        return [shutil.which("bwrap") or "bwrap", *options, "--chdir", str(SCRATCH), "--", *command]

    def _masks(self, visible: list[Path]) -> list[Path]:
        answers = [folder / name for folder in (PACKAGE.parent, *import_path()) for name in _ANSWERS]
        secrets = {path.resolve() for path in (*self.hidden, *answers) if path.exists()}
        needed = [path.resolve() for path in (PACKAGE, Path(sys.executable), *import_path())]
        return _outermost(
            [
                root / secret.relative_to(root.resolve())
                for secret in secrets
                for root in visible
                if secret.is_relative_to(root.resolve()) and not any(path.is_relative_to(secret) for path in needed)
            ]
        )


def _visible() -> list[Path]:
    # `_home` is where a virtual environment's link to Python points, which may itself be a link.
    python = [sys.prefix, sys.base_prefix, str(Path(getattr(sys, "_home", None) or sys.executable).parent)]
    paths = [*map(Path, (*_SYSTEM, *_SETTINGS, *python)), *import_path(), PACKAGE]
    return _outermost([form for path in paths if path.exists() for form in (path, path.resolve()) if form.name])


def _outermost(paths: list[Path]) -> list[Path]:
    return sorted({path for path in paths if not any(other in path.parents for other in paths)})


def why_unavailable() -> str | None:
    """Why bubblewrap cannot be used here, or None if it can."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed" if sys.platform == "linux" else "bubblewrap needs Linux"
    with tempfile.TemporaryDirectory(prefix="coda-mini-") as scratch:
        command = Sandbox().wrap([sys.executable, "-c", ""], Path(scratch))
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace", env={})
    return f"bubblewrap does not work here ({probe.stderr.strip()[-300:]})" if probe.returncode else None
