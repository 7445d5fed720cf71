"""The probabilities that the MLM head gives to tokens, and the likelihood of a text."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from bert_jax.data.inputs import Input
from bert_jax.evaluation.forward import Wanted, run_model
from bert_jax.model import Architecture, Bert, MaskedWordHead
from bert_jax.model.weights import Params
from bert_jax.tokenization import Tokenizer

_QUERIES_AT_ONCE = 2048
_VECTORS_AT_ONCE = 64


class _Query(NamedTuple):
    """One pass of the model, and the tokens that are scored from it."""

    text: int
    input: Input
    positions: slice  # that predict the tokens
    tokens: np.ndarray


def log_probabilities(
    arch: Architecture, params: Params, vectors: Float[np.ndarray, "p h"]
) -> Iterator[Float[np.ndarray, " v"]]:
    """Yields the log-probability of every token, for each of these last-layer vectors."""
    for first in range(0, len(vectors), _VECTORS_AT_ONCE):
        group = vectors[first : first + _VECTORS_AT_ONCE]
        # Every group is padded to one size, so that only one shape compiles.
        padded = np.pad(group, ((0, _VECTORS_AT_ONCE - len(group)), (0, 0)))
        scores = _log_softmax(arch, params.get("mlm", {}), params["embeddings"]["tokens"], padded)
        yield from np.asarray(scores)[: len(group)]


def log_likelihoods(
    module: Bert, params: Params, tokenizer: Tokenizer, inputs: Sequence[Input]
) -> Float[np.ndarray, " n"]:
    """Returns the summed log-probabilities of each text's tokens, in nats."""
    totals = np.zeros(len(inputs))
    queries = _queries(inputs, tokenizer, module.arch.direction)
    while group := list(itertools.islice(queries, _QUERIES_AT_ONCE)):
        results = run_model(module, params, [query.input for query in group], Wanted(layers=(-1,)))
        # Copied, since a slice would keep its whole batch in memory.
        vectors = {n: result.layers[-1][group[n].positions].copy() for n, result in results}
        in_order = np.concatenate([vectors[n] for n in range(len(group))])
        targets = ((query.text, token) for query in group for token in query.tokens)
        rows = log_probabilities(module.arch, params, in_order)
        for (text, token), row in zip(targets, rows, strict=True):
            totals[text] += row[token]
    return totals


def _queries(inputs: Sequence[Input], tokenizer: Tokenizer, direction: str) -> Iterator[_Query]:
    for number, whole in enumerate(inputs):
        [text] = tokenizer.template.text_slices(len(whole), whole.b_start)
        if direction != "both":
            shift = -1 if direction == "left_to_right" else 1
            # Without a special token at that end, nothing predicts the first token.
            text = slice(max(text.start, -shift), max(1, min(text.stop, len(whole) - shift)))
            yield _Query(
                number, whole, slice(text.start + shift, text.stop + shift), whole.ids[text]
            )
            continue
        for position in range(text.start, text.stop):
            ids, place = whole.ids.copy(), slice(position, position + 1)
            ids[place] = tokenizer.mask_id
            yield _Query(number, dataclasses.replace(whole, ids=ids), place, whole.ids[place])


@functools.partial(jax.jit, static_argnums=0)
def _log_softmax(
    arch: Architecture, head: Params, table: Float[Array, "v h"], vectors: Float[Array, "p h"]
) -> Float[Array, "p v"]:
    with jax.default_matmul_precision("highest"):
        logits: Any = MaskedWordHead(arch).apply({"params": head}, vectors[None], table)
    return jax.nn.log_softmax(logits[0])
