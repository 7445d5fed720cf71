"""Growing a model's token table for the words that a corpus added to its tokenizer."""

import dataclasses
import logging

import numpy as np

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)


def with_added_rows(model: SavedModel, tokenizer: Tokenizer) -> SavedModel:
    """The model with a row and an MLM bias for each new word: the mean of its old pieces'."""
    first = model.tokenizer.vocab_size
    pieces = model.tokenizer.encode_running_text(tokenizer.vocab[first:])
    log.info("The token table gets %d new row(s).", len(pieces))

    def grown(old: np.ndarray) -> np.ndarray:
        means = np.stack([old[ids].mean(axis=0) for ids in pieces])
        return np.concatenate([old[:first], means, old[tokenizer.vocab_size :]])

    params = {part: dict(weights) for part, weights in model.params.items()}
    params["embeddings"]["tokens"] = table = grown(params["embeddings"]["tokens"])
    if "bias" in params.get("mlm", {}):
        params["mlm"]["bias"] = grown(params["mlm"]["bias"])
    config = checked(model.config, {"model.vocab_size": len(table)})
    return dataclasses.replace(model, config=config, tokenizer=tokenizer, params=params)
