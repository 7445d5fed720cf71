"""Kills training, `prepare` and `export` at random moments, and fills their disk.

After every fault, the same command again must leave the files of the unbroken one, bit for bit.
Filling a disk needs Linux's `unshare`.

python -m tests.faults [--kills=50] [--seed=0]
"""

import argparse
import contextlib
import json
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

from bert_jax.checkpoints.export import export
from tests.support.models import saved_model
from tests.support.runs import column, pretrain_arguments, weights
from tests.support.texts import WORDS, sentence_lines, wordpiece

IN_A_NAMESPACE = ["unshare", "--map-root-user", "--mount"]


class Job(NamedTuple):
    name: str
    arguments: Callable[[pathlib.Path], list[str]]  # for an output folder
    result: Callable[[pathlib.Path], object]
    found_room: str = ""  # what it logs next, if it begins by checking the disk


def all_files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights_and_losses(folder):
    return weights(folder).tobytes(), column(folder, "step"), column(folder, "loss")


def jobs(folder):
    tokenizer = wordpiece(*WORDS, ".", *map(str, range(2_000)))
    (folder / "vocab.txt").write_text("\n".join(tokenizer.vocab))
    (folder / "text").mkdir()
    for seed in range(3):
        (folder / f"text/{seed}.txt").write_text(sentence_lines(8_000, seed))
    export(saved_model(tokenizer, hidden_size=512, intermediate_size=4096), folder / "model")
    text = [f"--input={folder}/text", f"--tokenizer={folder}/vocab.txt"]
    longer = ["--config.train.steps=60", "--config.train.keep_last=2"]
    return [
        Job("prepare", lambda out: ["prepare", *text, f"--output={out}"], all_files),
        Job(
            "pretrain",
            lambda out: pretrain_arguments(folder / "prepare", out, *longer),
            weights_and_losses,
            found_room="Mesh of",
        ),
        Job(
            "export",
            lambda out: ["export", f"--model={folder}/model", f"--output={out}"],
            all_files,
        ),
    ]


@contextlib.contextmanager
def started(job, output):
    """The process, and its log, once it has begun to write."""
    command = [sys.executable, "-m", "bert_jax", *job.arguments(output)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        while process.poll() is None and not output.exists():
            time.sleep(0.001)
        yield process, log
        process.wait()


def text_of(log):
    """Without a seek, which would also move the place where the process writes."""
    return os.pread(log.fileno(), 2**24, 0).decode(errors="replace")


def finish(job, output):
    """The exit code, what was printed, and the seconds from its first write to its last."""
    with started(job, output) as (process, log):
        began = time.time()
        code = process.wait()
        last = max((path.stat().st_mtime for path in output.rglob("*")), default=began)
        return code, text_of(log), last - began


def check_recovery(job, output, expected, fault):
    code, printed, _ = finish(job, output)
    if code or job.result(output) != expected:
        sys.exit(f"{job.name} did not recover from {fault}:\n{printed}")
    shutil.rmtree(output)


def kill_at_random(job, output, expected, seconds, count, rng):
    """A kill that comes too late to interrupt anything is not counted."""
    while count:
        with started(job, output) as (process, _):
            time.sleep(moment := rng.uniform(0, seconds))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        count -= process.returncode == -signal.SIGKILL
        check_recovery(job, output, expected, f"a kill after {moment:.3f} s")


def fill_the_disk(job, disk, expected, size, shares):
    for share in shares:
        room = f"size={int(size * share)}"
        # A job that would refuse so small a disk loses the room after it has checked.
        at_first = "size=1G" if job.found_room else room
        subprocess.run(["mount", "-t", "tmpfs", "-o", at_first, "tmpfs", disk], check=True)
        with started(job, disk / "out") as (process, log):
            while process.poll() is None and job.found_room not in text_of(log):
                time.sleep(0.001)
            subprocess.run(["mount", "-o", f"remount,{room}", disk], check=True)
            code, printed = process.wait(), text_of(log)
        if code != 1 or "No space left" not in printed:
            sys.exit(f"{job.name} exited with {code} on a disk of {room}:\n{printed}")
        subprocess.run(["mount", "-o", "remount,size=1G", disk], check=True)
        check_recovery(job, disk / "out", expected, f"a full disk of {room}")
        subprocess.run(["umount", disk], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--may_mount", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.may_mount:
        again = [sys.executable, "-m", "tests.faults", *sys.argv[1:], "--may_mount"]
        os.execvp("unshare", [*IN_A_NAMESPACE, *again])
    rng, shares = random.Random(given.seed), (0.1, 0.5, 0.9)
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        (folder / "disk").mkdir()
        os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", BERT_JAX_CACHE=scratch)
        for index, job in enumerate(jobs(folder)):
            code, printed, _ = finish(job, folder / job.name)
            assert code == 0, printed
            expected = job.result(folder / job.name)
            # Timed again, now that its steps are compiled.
            seconds = finish(job, folder / "out")[2]
            size = sum(
                path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file()
            )
            shutil.rmtree(folder / "out")
            kills = len(range(index, given.kills, 3))
            kill_at_random(job, folder / "out", expected, seconds, kills, rng)
            fill_the_disk(job, folder / "disk", expected, size, shares)
            survived = {"kills": kills, "full_disks": len(shares)}
            print(json.dumps({"verb": job.name, "survived": survived}), flush=True)


if __name__ == "__main__":
    main()
