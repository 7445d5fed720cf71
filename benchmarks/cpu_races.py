"""The work that is timed on a CPU. Ours is the command or call that a user would make."""

import pathlib
import sys
from typing import NamedTuple

from bert_jax.configs.pretrain import SIZES

from benchmarks.timing import EXIT, SCRATCH, START

BASE = "google-bert/bert-base-uncased"
VOCAB_SIZE = 30_522
OURS = [sys.executable, "-m", "bert_jax"]


class Runner(NamedTuple):
    name: str
    command: list[str]
    first: int  # The time is that from this step's end to the last's.
    last: int


class Race(NamedTuple):
    unit: str
    amount: float  # of units, between the two steps
    runners: list[Runner]  # Ours is the first.


class Setting(NamedTuple):
    data: pathlib.Path
    corpus: pathlib.Path  # prepared from its Wikipedia
    peer_python: str

    def peer(self, script: str, *arguments: object) -> list[str]:
        path = pathlib.Path(__file__).parent / "peers" / f"{script}.py"
        return [self.peer_python, str(path), *map(str, arguments)]


def prepare_command(data: pathlib.Path, output: object) -> list[str]:
    flags = [f"--input={data}/wikipedia", f"--tokenizer={BASE}", f"--output={output}"]
    return [*OURS, "prepare", *flags]


def training_command(verb: str, config: str, keys: dict[str, object]) -> list[str]:
    flags = (f"--config.{key}={value}" for key, value in {**keys, "train.log_every": 1}.items())
    return [*OURS, verb, f"--config={verb}:{config}", f"--workdir={SCRATCH}", *flags]


def pretrain(setting: Setting, size: str, batch: int, steps: int) -> Race:
    keys = {"data.path": setting.corpus, "train.batch_size": batch, "eval.batches": 0}
    keys |= {"curriculum.seq_lengths": 128, "curriculum.fractions": 1}
    shape = zip(
        ("layers", "hidden", "batch", "vocab"), (*SIZES[size], batch, VOCAB_SIZE), strict=True
    )
    peer = setting.peer("torch_pretrain", *(f"--{name}={value}" for name, value in shape))
    commands = {
        "bert_jax": training_command("pretrain", size, keys),
        "transformers": peer,
        "transformers, tuned": [*peer, "--tuned"],
    }
    return Race("rows", batch * steps, [Runner(*item, 2, 2 + steps) for item in commands.items()])


def finetune(setting: Setting, model: str = BASE, steps: int = 8) -> Race:
    folder = setting.data / "glue/MRPC"
    commands = {
        "bert_jax": training_command("finetune", "mrpc", {"init_from": model, "data.path": folder}),
        "transformers": setting.peer("torch_finetune", model, folder / "train.tsv"),
    }
    return Race("examples", 32 * steps, [Runner(*item, 1, 1 + steps) for item in commands.items()])


def encode(setting: Setting, model: str = BASE, count: int = 512) -> Race:
    rows = (setting.data / "glue/MRPC/train.tsv").read_text("utf-8").splitlines()[1 : count + 1]
    path = setting.corpus.with_name("sentences.txt")
    path.write_text("\n".join(row.split("\t")[3] for row in rows), "utf-8")
    commands = {
        "bert_jax": [sys.executable, "-m", "benchmarks.ours.encode", model, str(path)],
        "transformers": setting.peer("torch_encode", model, path),
    }
    return Race("sentences", count, [Runner(*item, 1, 2) for item in commands.items()])


def prepare(setting: Setting, tokens: int) -> Race:
    ours = Runner("bert_jax", prepare_command(setting.data, SCRATCH), START, EXIT)
    peer = setting.peer("bare_tokenizers", BASE, setting.data / "wikipedia")
    return Race("tokens", tokens, [ours, Runner("tokenizers alone", peer, 1, 2)])
