"""Time and peak memory of `prepare` on some text, and on ten copies of it.

python -m benchmarks.prepare_memory FOLDER --train_tokenizer=wordpiece
"""

import json
import shutil
import sys
import tempfile

from benchmarks.timing import EXIT, SCRATCH, time_program


def measure(text: str, copies: int, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(copies):
            shutil.copytree(text, f"{folder}/{copy}")
        flags = [*flags, f"--input={folder}", f"--output={SCRATCH}"]
        timing = time_program([sys.executable, "-m", "bert_jax", "prepare", *flags])
    return {
        "copies": copies,
        "tokens": json.loads(timing.printed[-1])["tokens"],
        "seconds": round(timing.seconds_to[EXIT]),
        "peak_mb": timing.peak_bytes // 10**6,
    }


if __name__ == "__main__":
    for count in (1, 10):
        print(json.dumps(measure(sys.argv[1], count, sys.argv[2:])), flush=True)
