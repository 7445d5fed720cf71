"""Models with weights large enough that a mistake anywhere shows in the output."""

import dataclasses

import jax
import numpy as np

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.model import Architecture, Bert


def architecture(vocab_size=50, **changes):
    model = {"num_layers": 2, "hidden_size": 16, "num_heads": 4, "max_positions": 64, **changes}
    return Architecture.from_config(checked({"model": model}).model, vocab_size)


def random_params(module, seed=0):
    rng = np.random.default_rng(seed)

    def draw(path, weight):
        return (rng.normal(0, 0.3, weight.shape) + (path[-1].key == "scale")).astype(np.float32)

    return jax.tree.map_with_path(draw, module.param_shapes())


def saved_model(tokenizer, heads=("pooler", "mlm", "nsp"), labels=(), **changes):
    arch = architecture(tokenizer.vocab_size, **changes)
    params = random_params(Bert(arch, heads=heads, num_labels=len(labels)))
    return SavedModel(
        "test", checked({"model": dataclasses.asdict(arch)}), tokenizer, params, labels
    )
