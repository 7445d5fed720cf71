"""The work of `features`: writing vectors for each token, word or line of a text file."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tqdm
from jaxtyping import Float

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.data.inputs import Input, in_groups
from bert_jax.data.prompts import Prompt
from bert_jax.errors import InputError
from bert_jax.evaluation.forward import Wanted, head_logits, run_model
from bert_jax.inference import feature_files
from bert_jax.inference.feature_files import LineFeatures
from bert_jax.inference.inputs import InputBuilder, TextInput, layer_numbers
from bert_jax.model import Architecture, Bert, Readout
from bert_jax.storage import files
from bert_jax.storage.text import read_lines
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tokenization import Tokenizer

PAIR_SEPARATOR = " ||| "
_VALUES_AT_ONCE = 2**25  # 128 MB of vectors
_POOLINGS = {
    "mean": lambda vectors: vectors.mean(axis=0),
    "cls": lambda vectors: vectors[0],
    "max": lambda vectors: vectors.max(axis=0),
    "last": lambda vectors: vectors[-1],
}


@dataclasses.dataclass(frozen=True)
class FeatureOptions:
    layers: Sequence[int] = (-1,)
    per: str | None = None  # token, word or sentence. None: tokens in JSON Lines, else sentences.
    pooling: str | None = None  # mean or cls. None: as the model states, else the mean.
    truncate: bool = False
    encoding: str = "utf-8"
    overwrite: bool = False
    prompt: str | None = None  # It and its name are as in `embed`.
    prompt_name: str | None = None


def write_features(
    model: SavedModel, source: files.PathLike, output: files.PathLike, options: FeatureOptions
) -> dict[str, Any]:
    """Every line is one example, a blank one too, so that row numbers are line numbers."""
    path, target = files.as_path(source), files.as_path(output)
    layers = layer_numbers(model.module.arch, options.layers)
    per = options.per or ("token" if target.suffix in feature_files.JSON_SUFFIXES else "sentence")
    write = feature_files.writer_for(target, per)
    arch = model.module.arch
    if per == "sentence":
        prompt = Prompt.of(arch, model.tokenizer, options.prompt, options.prompt_name)
    elif (options.prompt, options.prompt_name) == (None, None):
        prompt = Prompt()
    else:
        raise InputError("--prompt and --prompt_name are for --per=sentence.")
    is_embed = per == "sentence" and not options.pooling and layers in ([-1], [arch.num_layers])
    width = sentence_width(model) if is_embed else arch.hidden_size
    if per == "sentence" and not is_embed and not options.pooling:
        _check_suits_any_layer(arch)
    if target == path or (target.exists() and not options.overwrite):
        raise InputError(f"--output: {target} exists. Choose another name, or pass --overwrite.")
    new_builder = functools.partial(
        InputBuilder, model, options.truncate, per == "sentence", options.prompt_name
    )
    total = None
    if files.is_remote(path) or os.path.isfile(path):  # A pipe can be read only once.
        # This pass finds bad lines before the work.
        total = sum(1 for _ in _inputs(new_builder(), path, options.encoding, prompt))
    builder = new_builder()

    def lines() -> Iterator[LineFeatures]:
        inputs = _inputs(builder, path, options.encoding, prompt)
        for group in in_groups(inputs, _VALUES_AT_ONCE // (len(layers) * arch.hidden_size)):
            built = [prompt.mark(text.input) for text in group]
            if is_embed:
                for vector in sentence_vectors(model, built):
                    yield LineFeatures([f"[{arch.sentence_pooling().upper()}]"], vector[None, None])
                continue
            results = dict(run_model(model.module, model.params, built, Wanted(tuple(layers))))
            for index, text in enumerate(group):
                vectors = np.stack([results[index].layers[layer] for layer in layers], axis=1)
                if per == "sentence":
                    yield _sentence_features(
                        vectors[built[index].unpooled :], arch, options.pooling
                    )
                else:
                    yield _token_features(model.tokenizer, text, vectors, per)

    files.make_dir(target.parent)
    with files.atomic_writer(target) as file:
        progress = tqdm.tqdm(lines(), total=total, unit="line", disable=None)
        write(file, progress, layers, width)
    builder.log_warnings()
    counts = {"examples": builder.texts, "truncated": builder.texts_cut}
    return {**counts, "output": os.fspath(target), "per": per}


def sentence_vectors(
    model: SavedModel, inputs: Sequence[Input]
) -> list[Float[np.ndarray, " width"]]:
    """Returns the vectors of `embed`."""
    return head_logits(_sentence_module(model), model.params, inputs, "embed")


def sentence_width(model: SavedModel) -> int:
    module = _sentence_module(model)
    if module.readout == Readout():
        return module.arch.embed_width
    out: Any = jax.eval_shape(
        module.apply, {"params": module.param_shapes()}, np.zeros((1, 1), int)
    )
    return out.logits["embed"].shape[-1]


def _sentence_module(model: SavedModel) -> Bert:
    """A readout counts only if the vectors were trained with it, and not another task's head."""
    is_trained = model.config.task and find_task(model.config.task, model.config).head == "embed"
    module = model.module
    return Bert(
        module.arch, module.dtype, ("embed",), readout=module.readout if is_trained else Readout()
    )


def _check_suits_any_layer(arch: Architecture) -> None:
    if arch.sentence_pooling() not in _POOLINGS or arch.embed_dense or arch.embed_size:
        raise InputError(
            "This model's way of making a sentence's vector is for its last layer alone. For other "
            "--layers, give a --pooling."
        )


def _inputs(
    builder: InputBuilder, path: files.Path, encoding: str, prompt: Prompt
) -> Iterator[TextInput]:
    for number, line in read_lines(path, encoding):
        a, separator, b = line.rpartition(PAIR_SEPARATOR)
        text, pair = (a, b) if separator else (line, None)
        yield builder.from_text(prompt.text + text, pair, f"{path}:{number}")


def _sentence_features(
    vectors: Float[np.ndarray, "s layers h"], arch: Architecture, asked: str | None
) -> LineFeatures:
    """Pools each layer in the way that was asked for, or else as the model pools its last."""
    pooling = asked or arch.sentence_pooling()
    pooled = _POOLINGS[pooling](vectors.astype(np.float32))
    if arch.embed_normalize and not asked:
        pooled = pooled / np.maximum(np.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)
    return LineFeatures([f"[{pooling.upper()}]"], pooled[None])


def _token_features(
    tokenizer: Tokenizer, text: TextInput, vectors: Float[np.ndarray, "s layers h"], per: str
) -> LineFeatures:
    """Returns the vector of each token, or of each word's first piece."""
    ids = text.input.ids
    if per == "token":
        return LineFeatures([tokenizer.vocab[index] for index in ids], vectors)
    firsts = np.flatnonzero(text.word_starts)
    specials = {*tokenizer.template.separator, *tokenizer.template.suffix}
    words = [
        tokenizer.decode([i for i in ids[first:end] if i not in specials])
        for first, end in itertools.pairwise([*firsts, len(ids)])
    ]
    return LineFeatures(words, vectors[firsts])
