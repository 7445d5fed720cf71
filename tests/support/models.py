"""Models with weights large enough that a mistake anywhere shows in the output."""

import jax
import numpy as np

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.config.registry import values_of
from bert_jax.model import Architecture, Bert
from bert_jax.tasks.objectives.pretraining_objective import build_objective
from bert_jax.tokenization import placeholder_tokenizer
from bert_jax.training.step import TrainState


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
    return SavedModel("test", checked(values_of(arch)), tokenizer, params, labels)


def objective_of(config, vocab_size=30_522):
    arch = Architecture.from_config(config.model, vocab_size)
    return build_objective(config, arch, placeholder_tokenizer())


def gradients_of(steps, phase, params, batch, keys):
    step = steps.step(steps.objective, phase)
    return jax.jit(step.gradients)(TrainState(params, (), {}), batch, keys, 0)
