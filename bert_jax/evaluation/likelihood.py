"""The probabilities that the MLM head gives to tokens, and the likelihood of a text."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.data.inputs import Input, in_groups
from bert_jax.evaluation.forward import Wanted, run_model
from bert_jax.model import Architecture
from bert_jax.model.variants.heads import predict_words
from bert_jax.model.weights import Params
from bert_jax.tokenization import Tokenizer

_TOKENS_AT_ONCE = 2**18
_VECTORS_AT_ONCE = 256


class Query(NamedTuple):
    """One pass of the model, and the tokens that are scored from it."""

    text: int  # the number of the text that it belongs to
    input: Input
    positions: Int[np.ndarray, " p"]  # that predict the tokens
    tokens: Int[np.ndarray, " p"]


def log_probabilities(
    model: SavedModel, vectors: Float[np.ndarray, "p h"]
) -> Float[np.ndarray, "p v"]:
    """Returns the log-probability of every token, for each of these last-layer vectors."""
    return np.asarray(_log_softmax(model.module.arch, _head_params(model), vectors))


def predictors(model: SavedModel, positions: Int[np.ndarray, " p"]) -> Int[np.ndarray, " p"]:
    """Returns the positions whose vectors the MLM head reads for its logits at these positions."""
    return np.maximum(positions - model.module.arch.is_shifted, 0)


def log_likelihoods(
    model: SavedModel, inputs: Sequence[Input], by_word: bool = False
) -> Float[np.ndarray, " n"]:
    """Returns the summed log-probabilities of each text's tokens, in nats.

    Each token is masked in turn. `by_word` also masks the later pieces of its word.
    """
    queries = _queries(inputs, model.tokenizer, model.module.arch.direction, by_word)
    return summed_log_probabilities(model, queries, len(inputs))


def summed_log_probabilities(
    model: SavedModel, queries: Iterable[Query], texts: int
) -> Float[np.ndarray, " texts"]:
    totals = np.zeros(texts)
    for group in filter(None, in_groups(queries, _TOKENS_AT_ONCE)):
        # Texts that differ in one token are the same once it is masked, and share a pass.
        by_input = collections.defaultdict(list)
        for query in group:
            by_input[query.input.ids.tobytes()].append(query)
        passes = list(by_input.values())
        inputs = [shared[0].input for shared in passes]
        results = run_model(model.module, model.params, inputs, Wanted(layers=(-1,)))
        read = [
            (q, result.layers[-1][predictors(model, q.positions)])
            for n, result in results
            for q in passes[n]
        ]
        vectors = np.concatenate([own for _, own in read])
        scores = _of_tokens(model, vectors, np.concatenate([query.tokens for query, _ in read]))
        np.add.at(totals, [query.text for query, _ in read for _ in query.tokens], scores)
    return totals


def _queries(
    inputs: Sequence[Input], tokenizer: Tokenizer, direction: str, by_word: bool
) -> Iterator[Query]:
    for number, whole in enumerate(inputs):
        [text] = tokenizer.template.text_slices(len(whole), whole.b_start)
        places = np.arange(text.start, text.stop)
        if direction != "both":
            shift = -1 if direction == "left_to_right" else 1
            # Without a special token at that end, nothing predicts the first token.
            places = places[(places + shift >= 0) & (places + shift < len(whole))]
            yield Query(number, whole, places + shift, whole.ids[places])
            continue
        words = np.cumsum(tokenizer.word_starts(whole.ids)[text]) if by_word else places
        for place, word in zip(places, words, strict=True):
            ids = whole.ids.copy()
            ids[places[(words == word) & (places >= place)]] = tokenizer.mask_id
            yield Query(
                number, dataclasses.replace(whole, ids=ids), place[None], whole.ids[[place]]
            )


def _of_tokens(
    model: SavedModel, vectors: Float[np.ndarray, "p h"], tokens: Int[np.ndarray, " p"]
) -> Float[np.ndarray, " p"]:
    # Every group is padded to one size, so that only one shape compiles.
    count, padding = len(tokens), -len(tokens) % _VECTORS_AT_ONCE
    vectors, tokens = np.pad(vectors, ((0, padding), (0, 0))), np.pad(tokens, (0, padding))
    groups = (slice(n, n + _VECTORS_AT_ONCE) for n in range(0, count, _VECTORS_AT_ONCE))
    arch, params = model.module.arch, jax.device_put(_head_params(model))
    scores = [_picked(arch, params, vectors[group], tokens[group]) for group in groups]
    return np.concatenate([np.zeros(0), *scores])[:count]


def _head_params(model: SavedModel) -> Params:
    tokens = model.params["embeddings"]["tokens"]
    return {"mlm": model.params.get("mlm", {}), "embeddings": {"tokens": tokens}}


@functools.partial(jax.jit, static_argnums=0)
def _log_softmax(
    arch: Architecture, params: Params, vectors: Float[Array, "p h"]
) -> Float[Array, "p v"]:
    with jax.default_matmul_precision("highest"):
        logits = predict_words(arch, params, vectors[None])
    return jax.nn.log_softmax(logits[0])


@functools.partial(jax.jit, static_argnums=0)
def _picked(
    arch: Architecture,
    params: Params,
    vectors: Float[Array, "p h"],
    tokens: Int[Array, " p"],
) -> Float[Array, " p"]:
    return jnp.take_along_axis(_log_softmax(arch, params, vectors), tokens[:, None], axis=1)[:, 0]
