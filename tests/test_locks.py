import errno
import fcntl
import subprocess
import sys
import threading

import pytest

from nnp_uq.errors import InputError
from nnp_uq.files import exclusive

HOLDER = """
import errno, fcntl, pathlib, sys
from nnp_uq.files import exclusive

def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

if sys.argv[2] == "False":
    fcntl.flock = refuse
with exclusive(pathlib.Path(sys.argv[1]), "the run"):
    print(flush=True)
    input()
"""


def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_lock_keeps_others_out_until_its_holder_is_killed(
    tmp_path, monkeypatch, caplog, has_flock
):
    lock, pipes = tmp_path / ".lock", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    if not has_flock:  # As on Lustre without that mount option.
        monkeypatch.setattr(fcntl, "flock", refuse)
    with subprocess.Popen([sys.executable, "-c", HOLDER, lock, str(has_flock)], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="the run is in use"), exclusive(lock, "the run"):
            pass
        events = []
        threading.Timer(0.2, lambda: (events.append("killed"), holder.kill())).start()
        with exclusive(lock, "the run", wait=True):
            assert events == ["killed"]
    with exclusive(lock, "the run"), exclusive(tmp_path / ".other", "another run"):
        pass
    assert not list(tmp_path.iterdir())
    assert caplog.text.count("only this machine") == (0 if has_flock else 1)
