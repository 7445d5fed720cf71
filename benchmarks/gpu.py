"""Runs bert_jax and transformers in turn on one GPU, in bfloat16, on random weights and text.

Without a GPU, --toy tries the programs on the CPU at a size whose figures mean nothing.
"""

import argparse
import dataclasses
import itertools
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import jax

from benchmarks import made_up
from benchmarks.cpu_races import Race, Runner, Setting, training_command
from benchmarks.table import print_table
from benchmarks.timing import time_program
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.configs import pretrain as recipes
from bert_jax.model import Architecture
from bert_jax.parallel.chips import flops_of
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tokenization import placeholder_tokenizer
from bert_jax.training.flops import flops_per_step

NAMES = ("base_128", "base_512", "modern_1024", "finetune", "encode")


@dataclasses.dataclass(frozen=True)
class Scale:
    size: str
    tokens: int  # in a step of pre-training
    every: int  # steps between the lines that are timed
    texts: int  # to encode

    def runners(self, ours: list[str], peer: list[str]) -> list[Runner]:
        """The first steps compile, and claim memory."""
        steps = (2 * self.every, 6 * self.every)
        return [Runner("bert_jax", ours, *steps), Runner("transformers", peer, *steps)]


FULL, TOY = Scale("base", 32_768, 10, 8_192), Scale("tiny", 1_024, 1, 64)


def pretrain(setting: Setting, scale: Scale, recipe: str, length: int) -> Race:
    batch, is_modern = scale.tokens // length, recipe.startswith("modern")
    keys = {"data.path": setting.corpus, "train.batch_size": batch, "eval.batches": 0}
    keys |= {"curriculum.seq_lengths": (length, 512), "curriculum.fractions": (1, 0)}
    # Unpacked, so that both have the same number of targets in a row.
    keys |= {"data.pack": False, "train.dtype": "bfloat16", "train.log_every": scale.every}
    config = checked(recipes.get_config(recipe), keys)
    arch = Architecture.from_config(config.model)
    shape = {"layers": arch.num_layers, "hidden": arch.hidden_size, "vocab": arch.vocab_size}
    flags = [f"--{name}={n}" for name, n in (shape | {"batch": batch, "length": length}).items()]
    peer = setting.peer("torch_pretrain", *flags, "--tuned", *["--modern"] * is_modern)
    objective = build_objective(config, arch, placeholder_tokenizer())
    steps, flops = 4 * scale.every, flops_per_step(objective, config, phases_of(config)[0])
    runners = scale.runners(training_command("pretrain", recipe, keys), peer)
    return Race("rows", batch * steps, runners, flops * steps)


def finetune(setting: Setting, scale: Scale, batch: int = 32) -> Race:
    model, train = setting.data / "model", setting.data / "MRPC/train.tsv"
    keys = {"init_from": model, "data.train": train}
    keys |= {"train.dtype": "bfloat16", "train.log_every": scale.every}
    peer = setting.peer("torch_finetune", model, train)
    runners = scale.runners(training_command("finetune", "mrpc", keys), peer)
    return Race("examples", batch * 4 * scale.every, runners)


def encode(setting: Setting, scale: Scale) -> Race:
    lines = (setting.data / "sentences.txt").read_text().splitlines()[: scale.texts]
    (path := setting.data / "some.txt").write_text("\n".join(lines))
    arguments = [str(setting.data / "model"), str(path)]
    ours = [sys.executable, "-m", "benchmarks.ours.encode", *arguments, "bfloat16"]
    peer = ["env", "PEER_LOG_EVERY=1", *setting.peer("torch_encode", *arguments)]
    runners = [Runner("bert_jax", ours, 1, 2), Runner("transformers", peer, 1, 2)]
    return Race("sentences", scale.texts, runners)


def table_rows(name: str, race: Race, peak: float | None) -> Iterator[dict[str, object]]:
    ours = None
    for runner in race.runners:
        times = time_program(runner.command, runner.last).seconds_to
        marks = [times[step] for step in sorted(times) if step >= runner.first]
        stretches = [later - earlier for earlier, later in itertools.pairwise(marks)]
        seconds = statistics.median(stretches) * len(stretches)
        ours = ours or seconds
        yield {
            "work": name,
            "program": runner.name,
            "median": f"{race.amount / seconds:,.0f} {race.unit}/s",
            "ours is faster by": f"{seconds / ours:.2f}",
            "MFU": f"{race.flops / seconds / peak:.0%}" if race.flops and peak else "",
            "until timed, s": f"{marks[0]:.0f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--peer_python", default=sys.executable)
    args = parser.parse_args()
    scale, kind = TOY if args.toy else FULL, "cpu"
    jax.config.update("jax_platforms", "cpu")  # The GPU is for the programs that are timed.
    if not args.toy:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        kind = subprocess.check_output(query, text=True).splitlines()[0]
        os.environ.update(JAX_PLATFORMS="cuda,cpu")
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    os.environ.update(PEER_BFLOAT16="1", PEER_LOG_EVERY=str(scale.every), HF_HUB_OFFLINE="1")
    print("Device:", kind)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BERT_JAX_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/cache"
        made_up.write_inputs(folder := pathlib.Path(scratch), scale.size)
        setting = Setting(folder, folder / "corpus", args.peer_python)
        races = {
            "base_128": pretrain(setting, scale, scale.size, 128),
            "base_512": pretrain(setting, scale, scale.size, 512),
            "modern_1024": pretrain(setting, scale, f"modern:{scale.size}", 1_024),
            "finetune": finetune(setting, scale),
            "encode": encode(setting, scale),
        }
        print_table(row for n in args.only for row in table_rows(n, races[n], flops_of(kind)))


if __name__ == "__main__":
    main()
