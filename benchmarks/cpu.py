"""Runs bert_jax and its peers in turn on this machine's CPU, and prints medians and ratios."""

import argparse
import functools
import json
import os
import pathlib
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator

from benchmarks import cpu_races
from benchmarks.cpu_races import Race, Setting
from benchmarks.table import print_table
from benchmarks.timing import Timing, time_program

NAMES = (
    "pretrain_base",
    "pretrain_mini",
    "modern",
    "finetune",
    "encode",
    "predict",
    "embed",
    "embed_mpnet",
    "retrieval",
    "contrast",
    "prepare",
)


def matrix_rates(setting: Setting) -> dict[str, float]:
    """Each library's FLOP/s on one large matmul. The best counts as the hardware's peak."""
    rates: dict[str, float] = json.loads(time_program(setting.peer("matrix_rates")).printed[-1])
    print("GFLOP/s:", ", ".join(f"{name} {rate / 1e9:.0f}" for name, rate in rates.items()))
    return rates


def table_rows(name: str, race: Race, repeats: int, peak: float) -> Iterator[dict[str, object]]:
    timings: dict[str, list[Timing]] = {runner.name: [] for runner in race.runners}
    # In turn, so that a slow spell of the machine falls on all alike.
    for runner in race.runners * repeats:
        timings[runner.name].append(time_program(runner.command, runner.last))
        print(name, runner.name, timings[runner.name][-1][:2], file=sys.stderr)
    ours = None
    for runner in race.runners:
        own = timings[runner.name]
        seconds = [run.seconds_to[runner.last] - run.seconds_to[runner.first] for run in own]
        median = statistics.median(seconds)
        ours = ours or median
        yield {
            "work": name,
            "program": runner.name,
            "median": f"{race.amount / median:,.2f} {race.unit}/s",
            "range": f"{race.amount / max(seconds):,.2f} to {race.amount / min(seconds):,.2f}",
            "ours is faster by": f"{median / ours:.2f}",
            "MFU": f"{race.flops / median / peak:.0%}" if race.flops else "",
            "peak GB": f"{max(run.peak_bytes for run in own) / 1e9:.1f}",
            "compiling, s": _cold_and_cached([_compile_seconds(run) for run in own]),
            "to step 1, s": _cold_and_cached([run.seconds_to.get(1) for run in own]),
        }


def _compile_seconds(timing: Timing) -> float | None:
    return sum(map(int, re.findall(r"That took (\d+) s", "\n".join(timing.printed)))) or None


def _cold_and_cached(seconds: list[float | None]) -> str:
    """The first run fills the cache of compiled code, and a second reads it."""
    return "" if None in seconds else " / ".join(f"{run:.0f}" for run in seconds[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="see docs/development.md")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer_python", default=sys.executable)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for cache in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[cache] = f"{scratch}/{cache}"
        setting = Setting(args.data, pathlib.Path(scratch, "corpus"), args.peer_python)
        rates = matrix_rates(setting)
        # The tuned peer pays for changes of layout in oneDNN, so it must be well ahead.
        peak, onednn = max(rates.values()), rates["oneDNN"] > 1.25 * rates["PyTorch"]

        @functools.cache
        def prepared_tokens() -> int:
            prepared = time_program(cpu_races.prepare_command(setting.data, setting.corpus))
            return json.loads(prepared.printed[-1])["tokens"]

        if {"pretrain_base", "pretrain_mini", "modern"} & set(args.only):
            prepared_tokens()  # They train on that corpus.
        races = {
            "pretrain_base": lambda: cpu_races.pretrain(setting, "base", 8, 3, onednn),
            "pretrain_mini": lambda: cpu_races.pretrain(setting, "mini", 32, 4, onednn),
            "modern": lambda: cpu_races.modern(setting),
            "finetune": lambda: cpu_races.finetune(setting),
            "encode": lambda: cpu_races.encode(setting),
            "predict": lambda: cpu_races.predict(setting),
            "embed": lambda: cpu_races.embed(setting),
            "embed_mpnet": lambda: cpu_races.embed(setting, cpu_races.MPNET, 768),
            "retrieval": lambda: cpu_races.retrieval(setting),
            "contrast": lambda: cpu_races.contrast(setting),
            "prepare": lambda: cpu_races.prepare(setting, prepared_tokens()),
        }
        print_table(
            row for name in args.only for row in table_rows(name, races[name](), args.repeats, peak)
        )


if __name__ == "__main__":
    main()
