"""Predict the token behind each [MASK] in a text.

bert-jax fill-mask --model=google-bert/bert-base-uncased "The capital of France is [MASK]."
"""

import logging
from typing import Any

from absl import flags

import bert_jax
from bert_jax.cli.model_flags import define_model
from bert_jax.errors import InputError

log = logging.getLogger(__name__)

TAKES_ARGUMENTS = True


def define(values: flags.FlagValues) -> None:
    define_model(values)
    flags.DEFINE_integer("top_k", 5, "Candidates for each mask.", lower_bound=1, flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    if not (text := " ".join(arguments)):
        raise InputError('Give a text with a mask, as in "Paris is the [MASK] of France."')
    masks = bert_jax.load(values.model).fill_mask(text, values.top_k)
    log.info("%s", text)
    for candidates in masks:
        log.info("  [MASK]: %s", ", ".join(f"{c.token} {c.probability:.1%}" for c in candidates))
    return {"predictions": [[candidate._asdict() for candidate in mask] for mask in masks]}
