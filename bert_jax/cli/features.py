"""Write a vector for each line, word or token of a text file. `A ||| B` is a pair.

bert-jax features --model=runs/base --input=lines.txt --output=vectors.npy --layers=-1,-2
"""

import dataclasses
import functools
from typing import Any

from absl import flags

from bert_jax.cli.model_flags import define_dtype, define_model
from bert_jax.errors import InputError


def define(values: flags.FlagValues) -> None:
    string = functools.partial(flags.DEFINE_string, flag_values=values)
    switch = functools.partial(flags.DEFINE_bool, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    define_model(values)
    define_dtype(values)
    string("input", None, "A text file with one example on each line.", required=True)
    string("output", None, "A .npy or .npz file, or .jsonl for Google's layout.", required=True)
    string("layers", "-1", "Comma-separated. 0 is the embeddings, and -1 the last layer.")
    choice(
        "per", None, ["token", "word", "sentence"], "If not given: token in .jsonl, else sentence."
    )
    choice(
        "pooling", None, ["mean", "cls"], "Of a sentence. If not given: the model's own, else mean."
    )
    string("prompt", None, "A text to put before each sentence. If not given: the model's default.")
    string("prompt_name", None, "Which of the model's own prompts to put there.")
    string("encoding", "utf-8", "Of an input without a byte-order mark.")
    switch("truncate", False, "Cut lines that are too long for the model, instead of stopping.")
    switch("overwrite", False, "Replace the output if it exists.")


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    try:
        layers = [int(number) for number in values.layers.split(",")]
    except ValueError:
        raise InputError(f"--layers takes numbers such as -1,-2, not {values.layers!r}.") from None

    from bert_jax.checkpoints.sources import open_model
    from bert_jax.inference.features import FeatureOptions, write_features

    names = ("per", "pooling", "truncate", "encoding", "overwrite", "prompt", "prompt_name")
    options = FeatureOptions(layers, **{name: getattr(values, name) for name in names})
    model = dataclasses.replace(open_model(values.model), dtype=values.dtype)
    return write_features(model, values.input, values.output, options)
