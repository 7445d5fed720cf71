"""Time and peak memory of a training step of `pretrain:modern:mini` on one long row, on a CPU."""

import argparse
import pathlib
import tempfile

from benchmarks.cpu_races import prepare_command, training_command
from benchmarks.table import print_table
from benchmarks.timing import time_program

FIRST, LAST = 1, 4
CASES = (("local", 2_048), ("local", 8_192), ("local and global", 8_192))


def measure(corpus: str, layers: str, length: int) -> dict[str, object]:
    keys = {"data.path": corpus, "eval.batches": 0, "curriculum.fractions": (0, 1)}
    keys |= {"curriculum.seq_lengths": (length, length), "curriculum.batch_sizes": (1, 1)}
    keys |= {"model.global_every": None} if layers == "local" else {}
    timing = time_program(training_command("pretrain", "modern:mini", keys), until=LAST)
    seconds = (timing.seconds_to[LAST] - timing.seconds_to[FIRST]) / (LAST - FIRST)
    peak = f"{timing.peak_bytes / 1e9:.1f}"
    return {"layers": layers, "length": length, "step, s": f"{seconds:.2f}", "peak GB": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="see docs/development.md")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as corpus:
        time_program(prepare_command(args.data, corpus))
        print_table(measure(corpus, *case) for case in CASES)


if __name__ == "__main__":
    main()
