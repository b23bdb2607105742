"""Learners on one server are different users, and share one lock file in a sticky folder."""

import fcntl
import os
import subprocess
import sys
import tempfile

import pytest

from coda_mini.measure.gpu_lock import lock_gpu

# The hook applies fs.protected_regular, which most distributions turn on, whatever this kernel's setting.
LEARNER = """
import os, sys, tempfile
from coda_mini.measure.gpu_lock import lock_gpu

tempfile.tempdir, user = sys.argv[1], int(sys.argv[2])
with lock_gpu(f"rehearsal-{user}", print):  # imports all that it needs, while Python's own files can be read
    pass

def protected_regular(event, arguments):
    if event == "open" and isinstance(arguments[0], str) and os.path.exists(arguments[0]):
        path, _, flags = arguments
        if flags & os.O_CREAT and not flags & os.O_EXCL and os.stat(path).st_uid != user:
            raise PermissionError(13, "Permission denied", path)

sys.addaudithook(protected_regular)
os.umask(0o077)
os.setgroups([])
os.setgid(user)
os.setuid(user)
with lock_gpu("card", lambda waited: print("waiting", flush=True)):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_one_user_waits_for_another_and_takes_over_when_that_one_dies():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)

        def learner(user):
            command = [sys.executable, "-c", LEARNER, folder, str(user)]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        with learner(61001) as first:
            assert first.stdout.readline() == "held\n"
            with learner(61002) as second:
                said = second.stdout.readline()
                first.kill()
                rest, _ = second.communicate(timeout=30)
        assert (said, rest.split()[-1:], second.returncode) == ("waiting\n", ["held"], 0)


def test_turns_nest_and_an_error_ends_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def never(waited):
        raise AssertionError("waited for itself")

    with pytest.raises(ZeroDivisionError), lock_gpu("card", never), lock_gpu("card", never):
        raise ZeroDivisionError
    with (tmp_path / "coda-mini-gpu-card.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(AssertionError, match="waited"), lock_gpu("card", never):
            pass
