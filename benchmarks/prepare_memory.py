"""Time and peak memory of `prepare` on some text, and on ten copies of it.

python benchmarks/prepare_memory.py FOLDER --train_tokenizer=wordpiece
"""

import contextlib
import json
import pathlib
import shutil
import subprocess
import sys
import tempfile
import time

import psutil


def measure(text: pathlib.Path, copies: int, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(copies):
            shutil.copytree(text, f"{scratch}/in/{copy}")
        command = [sys.executable, "-m", "bert_jax", "prepare", *flags]
        command += [f"--input={scratch}/in", f"--output={scratch}/out"]
        started, peak = time.monotonic(), 0
        process = psutil.Popen(command, stdout=subprocess.PIPE)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
        seconds, tokens = time.monotonic() - started, json.load(process.stdout)["tokens"]
    return {"copies": copies, "tokens": tokens, "seconds": round(seconds), "peak_mb": peak // 10**6}


if __name__ == "__main__":
    for count in (1, 10):
        print(json.dumps(measure(pathlib.Path(sys.argv[1]), count, sys.argv[2:])), flush=True)
