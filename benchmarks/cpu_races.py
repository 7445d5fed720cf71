"""The work that is timed on a CPU. Ours is the command or call that a user would make."""

import dataclasses
import pathlib
import statistics
import sys
from typing import NamedTuple

import numpy as np

from benchmarks.timing import EXIT, SCRATCH, START
from bert_jax.checkpoints.export import export
from bert_jax.checkpoints.sources import open_model, open_tokenizer
from bert_jax.config import checked
from bert_jax.config.curriculum import phases_of
from bert_jax.configs import pretrain as recipes
from bert_jax.model import Architecture, Bert
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tokenization import placeholder_tokenizer
from bert_jax.training.flops import count_flops, flops_per_step

BASE = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
OURS = [sys.executable, "-m", "bert_jax"]
# What our commands ask of glibc too.
KEEPING_FREED_MEMORY = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**40}"]


class Runner(NamedTuple):
    name: str
    command: list[str]
    first: int  # The time is that from this step's end to the last's.
    last: int


class Race(NamedTuple):
    unit: str
    amount: float  # of units, between the two steps
    runners: list[Runner]  # Ours is the first.
    flops: float = 0  # of the matmuls that the work cannot do without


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
    flags = (f"--config.{key}={value}" for key, value in {"train.log_every": 1, **keys}.items())
    return [*OURS, verb, f"--config={verb}:{config}", f"--workdir={SCRATCH}", *flags]


def pretrain(setting: Setting, size: str, batch: int, steps: int, onednn: bool) -> Race:
    keys = {"data.path": setting.corpus, "train.batch_size": batch, "eval.batches": 0}
    keys |= {"curriculum.seq_lengths": 128, "curriculum.fractions": 1}
    config = checked(recipes.get_config(size), keys)
    arch = Architecture.from_config(config.model)
    shape = {"layers": arch.num_layers, "hidden": arch.hidden_size, "vocab": arch.vocab_size}
    flags = [f"--batch={batch}", *(f"--{name}={value}" for name, value in shape.items())]
    tuning = ["--tuned", "--onednn"] if onednn else ["--tuned"]
    tuned = [*KEEPING_FREED_MEMORY, *setting.peer("torch_pretrain", *flags, *tuning)]
    commands = {
        "bert_jax": training_command("pretrain", size, keys),
        "transformers": setting.peer("torch_pretrain", *flags),
        "transformers, tuned": tuned,
    }
    runners = [Runner(*item, 1, 1 + steps) for item in commands.items()]
    objective = build_objective(config, arch, placeholder_tokenizer())
    flops = flops_per_step(objective, config, phases_of(config)[0])
    return Race("rows", batch * steps, runners, flops * steps)


def modern(setting: Setting, batch: int = 8, steps: int = 3) -> Race:
    keys = {"data.path": setting.corpus, "train.batch_size": batch, "eval.batches": 0}
    keys |= {"curriculum.seq_lengths": (128, 8_192), "curriculum.fractions": (1, 0)}
    keys |= {"data.pack": False}  # so that both have 38 targets a row
    config = checked(recipes.get_config("modern"), keys)
    arch = Architecture.from_config(config.model)
    shape = ["--layers=22", "--hidden=768", f"--vocab={arch.vocab_size}", f"--batch={batch}"]
    commands = {
        "bert_jax": training_command("pretrain", "modern", keys),
        "transformers": setting.peer("torch_pretrain", "--modern", *shape),
    }
    runners = [Runner(*item, 1, 1 + steps) for item in commands.items()]
    objective = build_objective(config, arch, placeholder_tokenizer())
    return Race(
        "rows",
        batch * steps,
        runners,
        steps * flops_per_step(objective, config, phases_of(config)[0]),
    )


def finetune(setting: Setting, steps: int = 10, batch: int = 32) -> Race:
    folder, tokenizer = setting.data / "glue/MRPC", open_tokenizer(BASE)
    commands = {
        "bert_jax": training_command("finetune", "mrpc", {"init_from": BASE, "data.path": folder}),
        "transformers": setting.peer("torch_finetune", BASE, folder / "train.tsv"),
    }
    # Batches differ in size, so both programs take a few steps to claim their memory.
    runners = [Runner(*item, 3, 3 + steps) for item in commands.items()]
    arch = Architecture.from_config(recipes.get_config("base").model)
    pairs = tokenizer.encode_ids([" ".join(pair) for pair in _mrpc_pairs(setting)])
    encoder = Bert(arch, heads=())
    row = np.zeros((1, round(statistics.mean(len(ids) + 3 for ids in pairs))), np.int32)
    flops_each = 3 * count_flops(encoder.apply, {"params": encoder.param_shapes()}, row)
    return Race("examples", batch * steps, runners, batch * steps * flops_each)


def encode(setting: Setting, count: int = 512) -> Race:
    return _inference(setting, "encode", "transformers", BASE, _sentences(setting, count), count)


def embed(setting: Setting, model: str = MINILM, count: int = 3_072) -> Race:
    path = _sentences(setting, count)
    return _inference(setting, "embed", "sentence-transformers", model, path, count)


def retrieval(setting: Setting) -> Race:
    """From a loaded model to SciFact's scores."""
    folder = setting.data / "scifact"
    count = len((folder / "corpus.jsonl").read_text("utf-8").splitlines())
    race = _inference(setting, "retrieval", "sentence-transformers", MINILM, folder, count)
    return race._replace(unit="documents")


def contrast(setting: Setting, steps: int = 6, batch: int = 32) -> Race:
    """SciFact's training pairs, with the other pairs of a batch as negatives."""
    folder = setting.data / "scifact"
    keys = {"init_from": MINILM, "data.path": folder, "train.batch_size": batch}
    commands = {
        "bert_jax": training_command("finetune", "embed", keys | {"curriculum.seq_lengths": 256}),
        "sentence-transformers": setting.peer("torch_contrast", MINILM, folder),
    }
    return Race("pairs", batch * steps, [Runner(*item, 3, 3 + steps) for item in commands.items()])


def predict(setting: Setting) -> Race:
    """Base with a classifier of zeros, which costs what a trained one does."""
    base, folder = open_model(BASE), setting.corpus.with_name("classifier")
    params = {part: base.params[part] for part in ("embeddings", "encoder", "pooler")}
    params["classifier"] = {"kernel": np.zeros((768, 2), "f4"), "bias": np.zeros(2, "f4")}
    export(dataclasses.replace(base, params=params, labels=("0", "1")), folder)
    path = setting.data / "glue/MRPC/dev.tsv"
    count = len(path.read_text("utf-8").splitlines()) - 1
    return _inference(setting, "predict", "transformers", folder, path, count)._replace(
        unit="pairs"
    )


def _inference(
    setting: Setting, call: str, peer: str, model: object, path: object, count: int
) -> Race:
    commands = {
        "bert_jax": [sys.executable, "-m", f"benchmarks.ours.{call}", str(model), str(path)],
        peer: setting.peer(f"torch_{call}", model, path),
    }
    return Race("sentences", count, [Runner(*item, 1, 2) for item in commands.items()])


def _sentences(setting: Setting, count: int) -> pathlib.Path:
    path = setting.corpus.with_name(f"sentences_{count}.txt")
    path.write_text("\n".join(first for first, _ in _mrpc_pairs(setting)[:count]), "utf-8")
    return path


def prepare(setting: Setting, tokens: int) -> Race:
    ours = Runner("bert_jax", prepare_command(setting.data, SCRATCH), START, EXIT)
    peer = setting.peer("bare_tokenizers", BASE, setting.data / "wikipedia")
    return Race("tokens", tokens, [ours, Runner("tokenizers alone", peer, 1, 2)])


def _mrpc_pairs(setting: Setting) -> list[list[str]]:
    rows = (setting.data / "glue/MRPC/train.tsv").read_text("utf-8").splitlines()[1:]
    return [row.split("\t")[3:] for row in rows]
