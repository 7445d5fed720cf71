"""From the paper's recipe to `pretrain:speedrun`, a switch at a time. Needs data.corpus.

Each row keeps the switches above it, and all train on as many tokens as the speedrun. The last rows
each make one more change to the speedrun.
"""

from bert_jax.config import checked
from bert_jax.configs import pretrain
from bert_jax.configs.ablations import scales
from bert_jax.experiments.experiment import Changes, Experiment, Variant

BUDGET = ("train.steps", "train.batch_size", "train.warmup")
PHASES = ("curriculum.seq_lengths", "curriculum.fractions", "curriculum.batch_sizes")
# The keys that each row takes from the speedrun.
SWITCHES = {
    "No dropout": ("model.dropout", "model.attention_dropout"),
    "No NSP": ("objective.nsp", "data.short_rate"),
    "Larger initial weights": ("model.init_scale", "model.dense_init_scale"),
    "Rotary positions": ("model.positions", "model.rotary_base"),
    "Pre-norm": ("model.pre_norm",),
    "QK-norm": ("model.qk_norm",),
    "Gated MLP": ("model.gated_mlp", "model.intermediate_size"),
    "35% masking": ("masking.rate",),
    "Muon": ("optimizer.name", "optimizer.beta2", "train.learning_rate"),
    "Short rows first": PHASES,
    "Eight heads": ("model.num_heads",),
    "A third layer": ("model.num_layers",),
    "Local layers": ("model.attention_window", "model.global_every"),
}
ALTERNATIVES: dict[str, Changes] = {
    "ALiBi": {"model.positions": "alibi", "model.rotary_base": None},
    "RMSNorm": {"model.norm": "rms"},
    "no biases": {"model.bias": False},
    "warm-up, stable, decay": {"train.decay": "wsd"},
}
MINI = {"train.steps": 20, "train.warmup": 2, "eval.standard_tokens": 4_096, "eval.batches": 1}


def get_config(scale: str = "laptop") -> Experiment:
    if scale not in ("laptop", "mini"):
        raise ValueError(f"no scale {scale!r}; there are laptop and mini.")
    speedrun = pretrain.get_config("speedrun")
    start = checked(pretrain.get_config("tiny"), {key: speedrun[key] for key in BUDGET})
    start.train.learning_rate = 1e-3  # The paper's rate is for a million steps.
    start.curriculum.seq_lengths, start.curriculum.fractions = (128,), (1.0,)
    start.eval.every = start.train.steps // 4
    variants, changes = [Variant("The paper's recipe")], dict[str, object]()
    for name, keys in SWITCHES.items():
        changes = changes | {key: speedrun[key] for key in keys}
        variants.append(Variant(f"+ {name}", changes))
    variants += [Variant(f"Speedrun with {n}", {**changes, **c}) for n, c in ALTERNATIVES.items()]
    recipe = checked(start, MINI if scale == "mini" else {})
    return Experiment("The modern switches", [scales.Laptop.LOSS], variants, recipe)
