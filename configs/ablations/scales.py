"""What the ablations share: the two scales, and the usual columns."""

import dataclasses

from bert_jax.configs import pretrain
from bert_jax.experiments.experiment import Column, Experiment

MNLI = Column("MNLI-m", "mnli", "accuracy")
QNLI = Column("QNLI", "qnli", "accuracy")
MRPC = Column("MRPC", "mrpc", "accuracy")
SST2 = Column("SST-2", "sst2", "accuracy")
SQUAD = Column("SQuAD F1", "squad1", "f1")
FROZEN_NER = Column("NER frozen", "ner:frozen", "f1")

LEARNING_RATES = {"train.learning_rate": (5e-5, 4e-5, 3e-5, 2e-5)}
LEFT_TO_RIGHT = {"objective.nsp": False, "model.direction": "left_to_right"}
RIGHT_TO_LEFT = {"objective.nsp": False, "model.direction": "right_to_left"}


def at_scale(scale: str, experiment: Experiment, mini_layers: int = 2) -> Experiment:
    """`paper` pre-trains base by the paper's recipe. `mini` is a rehearsal for a CPU."""
    if scale == "paper":
        return dataclasses.replace(experiment, pretrain=pretrain.get_config("base"))
    if scale != "mini":
        raise ValueError(f"no scale {scale!r}; there are paper and mini.")
    recipe = pretrain.get_config("demo")
    recipe.model.num_layers, recipe.model.hidden_size, recipe.model.num_heads = mini_layers, 64, 4
    recipe.model.intermediate_size = None
    recipe.curriculum.seq_lengths, recipe.curriculum.fractions = (16, 64), (0.75, 0.25)
    recipe.curriculum.batch_sizes = (None, 8)
    # At a higher rate, so short a run leaves a model that fine-tunes to one class.
    recipe.train.steps, recipe.train.batch_size, recipe.train.learning_rate = 400, 32, 1e-3
    recipe.train.log_every, recipe.train.keep_every, recipe.eval.every = 20, 100, 100
    recipe.eval.batches = 8
    finetune = {
        "curriculum.seq_lengths": (64,),
        "data.window_step": 48,
        "data.train_limit": 4_800,
        "data.dev_limit": 400,
        "readout.bilstm_size": 32,
        "train.batch_size": 16,
        "train.learning_rate": 1e-3,
        "train.steps": 300,
        "eval.every": 150,
    }
    return dataclasses.replace(
        experiment,
        pretrain=recipe,
        init_from=None,
        finetune={**experiment.finetune, **finetune},
        grid={},
        seeds=2,
        skip=("mnli", "qnli", "qqp"),  # the large downloads
        notes=[
            "This is the mini scale, a rehearsal: the models have hardly learnt, their differences "
            "are mostly noise, and none of their scores can be compared with the paper's."
        ],
    )
