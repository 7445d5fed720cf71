"""The sweep whose files are kept as fixtures. Changing it would rename its runs."""

from bert_jax.config import checked
from bert_jax.experiments.experiment import Column, Experiment, Variant

TWO_CHECKPOINTS = {
    "train.steps": 8,
    "train.checkpoint_every": 4,
    "train.keep_last": 2,
    "train.log_every": 1,
    "train.batch_size": 8,
    "train.learning_rate": 1e-2,
    "train.warmup": 2,
    "eval.every": 4,
}


def get_config():
    model = {"num_layers": 1, "hidden_size": 8, "num_heads": 2, "max_positions": 32}
    curriculum = {"seq_lengths": (16, 32), "fractions": (0.75, 0.25)}
    return Experiment(
        "Fixture",
        [Column("Places", "classify", "accuracy")],
        [Variant("Plain")],
        pretrain=checked({"model": model, "curriculum": curriculum}, TWO_CHECKPOINTS),
        finetune={**TWO_CHECKPOINTS, "curriculum.seq_lengths": (32,)},
        data={"corpus": "corpus", "classify": "task"},
    )
