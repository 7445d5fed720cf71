import subprocess
import sys

import pytest

from bert_jax.errors import InputError
from bert_jax.storage import files, lock

HOLD = """
import sys
from bert_jax.storage import files, lock
lock.HEARTBEAT_SECONDS = 0.05
with lock.FolderLock(files.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("elsewhere", [False, True])
def test_refused_while_the_holder_lives_and_free_once_it_is_killed(
    tmp_path, monkeypatch, elsewhere
):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 3)
    if elsewhere:
        monkeypatch.setattr(lock, "_machine", lambda: ["another machine"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match=f"in use by process {holder.pid}"):
            lock.FolderLock(files.Path(tmp_path)).__enter__()
        holder.kill()
    with lock.FolderLock(files.Path(tmp_path)):
        assert len(list(tmp_path.glob(".lock/*.json"))) == 1


def test_a_holder_notices_that_it_was_taken_for_dead(tmp_path):
    with lock.FolderLock(files.Path(tmp_path)) as held:
        held.check_held()
        next(tmp_path.glob(".lock/*.json")).unlink()
        with pytest.raises(InputError, match="taken over"):
            held.check_held()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(OSError), files.atomic_writer(files.Path(tmp_path / "file")) as file:
        file.write(b"new")
        raise OSError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
