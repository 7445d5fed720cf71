"""Runs bert_jax and its peers in turn on this machine's CPU, and prints medians and ratios."""

import argparse
import json
import pathlib
import statistics
import sys
import tempfile
from collections.abc import Iterator

from benchmarks import cpu_races
from benchmarks.cpu_races import Race, Setting
from benchmarks.timing import time_program

NAMES = ("pretrain_base", "pretrain_mini", "finetune", "encode", "prepare")
HEADER = ("work", "program", "median", "range", "ours is faster by", "peak GB")


def table_rows(name: str, race: Race, repeats: int) -> Iterator[tuple[str, ...]]:
    rates: dict[str, list[float]] = {runner.name: [] for runner in race.runners}
    peaks = dict.fromkeys(rates, 0)
    # In turn, so that a slow spell of the machine falls on all alike.
    for runner in race.runners * repeats:
        timing = time_program(runner.command, runner.last)
        seconds = timing.seconds_to[runner.last] - timing.seconds_to[runner.first]
        rates[runner.name].append(race.amount / seconds)
        peaks[runner.name] = max(peaks[runner.name], timing.peak_bytes)
    ours = statistics.median(rates[race.runners[0].name])
    for program, own in rates.items():
        median, spread = statistics.median(own), f"{min(own):,.2f} to {max(own):,.2f}"
        ratio, peak = f"{ours / median:.2f}", f"{peaks[program] / 1e9:.1f}"
        yield name, program, f"{median:,.2f} {race.unit}/s", spread, ratio, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="see docs/development.md")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer_python", default=sys.executable)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        setting = Setting(given.data, pathlib.Path(scratch, "corpus"), given.peer_python)
        prepared = time_program(cpu_races.prepare_command(setting.data, setting.corpus))
        races = {
            "pretrain_base": cpu_races.pretrain(setting, "base", batch=8, steps=4),
            "pretrain_mini": cpu_races.pretrain(setting, "mini", batch=32, steps=8),
            "finetune": cpu_races.finetune(setting),
            "encode": cpu_races.encode(setting),
            "prepare": cpu_races.prepare(setting, json.loads(prepared.printed[-1])["tokens"]),
        }
        print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
        for name in given.only:
            for row in table_rows(name, races[name], given.repeats):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
