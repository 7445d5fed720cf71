"""Pre-training. The defaults of the keys are the paper's recipe.

    bert-jax pretrain --config=configs/pretrain.py:base --config.data.path=CORPUS --workdir=RUN

tiny ... large  The paper's recipe at each size: 1,000,000 steps of 256, the last tenth at 512.
                A finished base model gets 97 to 98% of NSP right, according to the paper.
packed          Base with several short examples to a row, so that a step holds more text.
large_lamb      NVIDIA's large-batch recipe, for 256 chips.
continued       More training for the model in --config.init_from, whatever its size.
demo            The paper's model, for minutes on a laptop. It learns far less than the sprint.
modern          ModernBERT-base's architecture and recipe. modern:tiny ... modern:large resize it.
roberta, gpt    The recipes of those papers. They take a size too, as in roberta:large.
electra         ELECTRA-base. electra:small and :large follow its paper too; the others resize it.
albert, deberta_v3, gpt_bert
                The recipes of those papers, from second-hand figures. They take a size too.
bidirectional   Makes an encoder of the decoder in --config.init_from, as LLM2Vec does.
distill         DistilBERT's recipe: half the layers of the model in --config.objective.teacher.
                distill:tiny ... distill:large start a new student of that size instead.
sprint          A tiny modern encoder, tuned for the least time. Use it on a laptop.
speedrun        The same, tuned for the fewest tokens. See docs/modern.md.
"""

from ml_collections import ConfigDict

from bert_jax.config import defaults

# Layers and hidden size. There is a head for every 64 of the hidden size.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}
# The TPU slices that each recipe is meant for. Its batches split over them, and it fits.
SLICES = {
    **dict.fromkeys(("tiny", "mini", "small", "medium"), ("v5e-8",)),
    **dict.fromkeys(("base", "packed"), ("v4-32", "v5e-16", "v6e-16")),
    "large": ("v4-128", "v5e-64"),
    "large_lamb": ("v5e-256",),
    "modern": ("v4-512", "v5e-256", "v6e-256"),
    "modern:large": ("v5p-512", "v6e-256"),
    "roberta": ("v5e-256",),
    "roberta:large": ("v5p-512",),
    "gpt": ("v5e-8",),
    "electra": ("v5e-16",),
    "electra:small": ("v5e-8",),
    "electra:large": ("v5p-128",),
    "distill": ("v5e-128",),
    **dict.fromkeys(("albert", "deberta_v3", "gpt_bert"), ("v5p-512",)),
    "bidirectional": ("v5e-8",),
    **dict.fromkeys(("continued", "demo", "sprint", "speedrun"), ("v5e-1",)),
}


def get_config(variant: str = "base") -> ConfigDict:
    recipes = {"packed": packed, "large_lamb": large_lamb, "continued": continued, "demo": demo}
    recipes |= {"sprint": sprint, "speedrun": speedrun, "distill": distill}
    recipes["bidirectional"] = bidirectional
    name, _, size = variant.partition(":")
    if variant in recipes:
        return recipes[variant]()
    if variant in SIZES:
        return paper(variant)
    sized = {
        "modern": modern,
        "roberta": roberta,
        "gpt": gpt,
        "electra": electra,
        "distill": distill,
        "albert": albert,
        "deberta_v3": deberta_v3,
        "gpt_bert": gpt_bert,
    }
    if name in sized and size in ("", *SIZES):
        return sized[name](size or "base")
    known = ", ".join([*SIZES, *recipes, *(f"{name}[:SIZE]" for name in sized)])
    raise ValueError(f"no variant {variant!r}; there are {known}.")


def paper(size: str) -> ConfigDict:
    config = defaults()
    config.model.num_layers, config.model.hidden_size = SIZES[size]
    return config


def packed() -> ConfigDict:
    config = paper("base")
    config.data.pack = True
    return config


def large_lamb() -> ConfigDict:
    config = paper("large")
    config.optimizer.name = "lamb"
    config.train.steps = 7_038 + 1_563
    config.train.decay = "sqrt"
    config.train.log_every = 10
    config.train.checkpoint_every = config.eval.every = 200
    config.eval.batches = 1
    config.curriculum.fractions = (7_038 / 8_601, 1_563 / 8_601)
    config.curriculum.batch_sizes = (65_536, 32_768)
    config.curriculum.accumulations = (8, 16)
    config.curriculum.learning_rates = (6e-3, 4e-3)
    config.curriculum.warmups = (0.2843, 0.128)
    return config


def continued() -> ConfigDict:
    config = defaults()
    config.train.steps = 10_000
    config.train.batch_size = 32
    config.train.learning_rate = 2e-5
    config.train.warmup = 0.1
    config.train.checkpoint_every = config.eval.every = 1_000
    return config


def demo() -> ConfigDict:
    config = paper("tiny")
    config.model.dropout = config.model.attention_dropout = 0.0
    # So small a model needs both larger initial kernels and short rows at first. Otherwise it
    # predicts by token frequency alone for far longer than this run lasts.
    config.model.dense_init_scale = 0.06
    config.curriculum.seq_lengths = (16, 128, 512)
    config.curriculum.fractions = (0.4, 0.3, 0.3)
    config.curriculum.batch_sizes = (None, 8, 2)
    config.train.batch_size = 64
    config.train.steps = 5_500
    config.train.learning_rate = 1e-3
    config.train.warmup = 0.04
    config.train.decay = "sqrt"  # Each new length has positions to learn, so the rate stays high.
    config.train.checkpoint_every = 1_000
    config.eval.batches = 50
    return config


def modern(size: str) -> ConfigDict:
    config = paper(size)
    model, train, curriculum = config.model, config.train, config.curriculum
    model.num_layers = {"base": 22, "large": 28}.get(size, model.num_layers)
    model.intermediate_size = 2_624 if size == "large" else model.hidden_size * 3 // 2
    model.pre_norm, model.gated_mlp, model.bias, model.layer_norm_epsilon = True, True, False, 1e-5
    model.positions, model.rotary_base, model.local_rotary_base = "rotary", 160_000.0, 10_000.0
    model.attention_window, model.global_every = 64, 3
    model.max_positions, model.num_segments = 8_192, 0
    model.pooler, model.pooling = "normed", "mean"
    model.dropout = model.attention_dropout = 0.0
    config.objective.nsp, config.masking.rate = False, 0.3
    config.data.pack, config.data.max_examples_per_row, config.data.short_rate = True, 64, 0.0
    config.optimizer.name, config.optimizer.beta2 = "stable_adamw", 0.98
    config.optimizer.weight_decay = 1e-5 / 8e-4  # ModernBERT's is not multiplied by the rate.
    # 1.72T tokens at a steady rate. Then 0.3T of long rows, of which the last sixth decays.
    train.steps, curriculum.fractions = 435_950, (364_400 / 435_950, 71_550 / 435_950)
    train.batch_size, train.learning_rate, train.warmup, train.decay = 4_608, 8e-4, 640, "constant"
    curriculum.seq_lengths, curriculum.rotary_bases = (1_024, 8_192), (10_000.0, None)
    curriculum.batch_sizes, curriculum.learning_rates = (None, 512), (None, 3e-4)
    curriculum.warmups, curriculum.decays, train.wsd.fraction = (None, 0), (None, "wsd"), 1 / 6
    train.remat = size in ("base", "large")  # Without it, 18 rows of 1,024 outgrow a v5e chip.
    config.eval.batches = 1
    return config


def roberta(size: str) -> ConfigDict:
    config = paper(size)
    config.model.num_segments, config.model.layer_norm_epsilon = 1, 1e-5
    config.objective.nsp, config.objective.full_sentences = False, True
    config.optimizer.beta2, config.optimizer.clip_norm = 0.98, 0.0
    config.curriculum.seq_lengths, config.curriculum.fractions = (512,), (1.0,)
    train = config.train
    train.steps, train.batch_size, config.eval.batches = 500_000, 8_192, 1
    train.learning_rate, train.warmup = (4e-4, 30_000) if size == "large" else (6e-4, 24_000)
    return config


def gpt(size: str) -> ConfigDict:
    config = paper(size)
    model, train = config.model, config.train
    model.direction, model.activation, model.layer_norm_epsilon = "left_to_right", "gelu_tanh", 1e-5
    model.num_segments, model.embedding_norm, model.pooler = 0, False, "none"
    model.mlm_transform = model.output_bias = False
    config.objective.nsp, config.objective.full_sentences = False, True
    config.curriculum.seq_lengths, config.curriculum.fractions = (512,), (1.0,)
    # The paper gives 100 epochs, of about a billion tokens.
    train.steps, train.batch_size = 3_000_000, 64
    train.learning_rate, train.warmup, train.decay = 2.5e-4, 2_000, "cosine"
    return config


def electra(size: str) -> ConfigDict:
    config = paper(size)
    model, train, curriculum = config.model, config.train, config.curriculum
    config.objective.name, config.objective.nsp, model.pooler = "electra", False, "gelu"
    config.masking.mask, config.masking.random = 0.85, 0.0
    curriculum.seq_lengths, curriculum.fractions = (512,), (1.0,)
    train.steps, train.learning_rate = 766_000, 2e-4
    if size == "large":
        train.steps, train.batch_size, config.masking.rate = 400_000, 2_048, 0.25
    if size == "small":  # Deep and thin, unlike BERT's model of that name.
        model.num_layers, model.hidden_size, model.embedding_size = 12, 256, 128
    if size in ("tiny", "mini", "small"):
        train.steps, train.batch_size, train.learning_rate = 1_000_000, 128, 5e-4
        curriculum.seq_lengths = (128,)
    if size not in ("medium", "base"):
        config.objective.electra.generator_width = 0.25
    return config


def albert(size: str) -> ConfigDict:
    config = paper(size)
    model, train = config.model, config.train
    model.layer_groups, model.embedding_size = 1, min(128, model.hidden_size // 2)
    model.activation, model.dropout, model.attention_dropout = "gelu_tanh", 0.0, 0.0
    # ALBERT masks runs of up to three words. Whole words are the nearest that we have.
    config.objective.sop, config.masking.whole_word = True, True
    config.curriculum.seq_lengths, config.curriculum.fractions = (512,), (1.0,)
    config.optimizer.name, config.eval.batches = "lamb", 1
    train.steps, train.batch_size, train.learning_rate, train.warmup = (
        125_000,
        4_096,
        1.76e-3,
        3_125,
    )
    return config


def deberta_v3(size: str) -> ConfigDict:
    config = paper(size)
    model, train, objective = config.model, config.train, config.objective
    model.positions, model.num_segments, model.layer_norm_epsilon = "disentangled", 0, 1e-7
    model.pooler, objective.name, objective.nsp = "gelu", "deberta_v3", False
    objective.electra.generator_width = 1.0
    config.curriculum.seq_lengths, config.curriculum.fractions = (512,), (1.0,)
    config.optimizer.beta2, config.eval.batches = 0.98, 1
    train.steps, train.batch_size = 500_000, 8_192
    train.learning_rate = 3e-4 if size == "large" else 6e-4
    return config


def gpt_bert(size: str) -> ConfigDict:
    """The paper's objective and schedule. Its gates and its mixing of layers are left out."""
    config = paper(size)
    model, train, curriculum = config.model, config.train, config.curriculum
    model.positions, model.num_segments, model.mlm_shift = "disentangled", 0, True
    model.pre_norm = model.gated_mlp = True
    model.intermediate_size = model.hidden_size * 10 // 3 // 64 * 64
    config.objective.name, config.objective.nsp = "gpt_bert", False
    config.objective.full_sentences, config.optimizer.name = True, "lamb"
    config.optimizer.beta2, config.optimizer.weight_decay, config.eval.batches = 0.98, 0.1, 1
    curriculum.seq_lengths, curriculum.fractions = (128, 256, 512), (0.7, 0.2, 0.1)
    curriculum.batch_sizes, curriculum.masking_rates = (16_384, 16_384, 8_192), (0.25, 0.18, 0.15)
    train.steps, train.learning_rate, train.warmup, train.decay = 15_625, 1e-2, 0.016, "cosine"
    return config


def bidirectional() -> ConfigDict:
    config = continued()
    curriculum, train = config.curriculum, config.train
    curriculum.seq_lengths, curriculum.fractions, curriculum.directions = (512,), (1.0,), ("both",)
    config.objective.nsp, config.objective.full_sentences, config.masking.rate = False, True, 0.2
    config.model.dropout = config.model.attention_dropout = 0.0
    train.steps, train.learning_rate = 1_000, 5e-5
    return config


def distill(size: str | None = None) -> ConfigDict:
    config = paper(size) if size else defaults()
    config.objective.name, config.objective.nsp = "distill", False
    config.objective.start_from_teacher = size is None
    # DistilBERT's rate and warm-up. Its paper gives batches of up to 4,000, but no steps.
    train = config.train
    train.steps, train.batch_size, train.learning_rate, train.warmup = 50_000, 2_048, 5e-4, 0.05
    config.optimizer.beta2, config.optimizer.clip_norm, config.eval.batches = 0.98, 5.0, 2
    return config


def sprint() -> ConfigDict:
    config = defaults()
    model, train, curriculum = config.model, config.train, config.curriculum
    model.num_layers, model.hidden_size, model.num_heads, model.intermediate_size = 4, 96, 6, 144
    model.pre_norm = model.qk_norm = model.gated_mlp = True
    model.bias = model.mlm_transform = False
    model.positions, model.rotary_base = "rotary", 1_000.0
    model.attention_window, model.global_every = 4, 4
    model.init_scale, model.dense_init_scale = 0.04, 0.08
    model.dropout = model.attention_dropout = 0.0
    config.objective.nsp, config.masking.rate, config.data.short_rate = False, 0.4, 0.0
    config.optimizer.name, config.optimizer.beta2 = "muon", 0.99
    curriculum.seq_lengths, curriculum.fractions = (32, 128), (0.5, 0.5)
    train.batch_size, curriculum.batch_sizes = 8, (32, None)
    train.steps, train.learning_rate, train.warmup = 3_800, 5e-3, 40
    return config


def speedrun() -> ConfigDict:
    """The sprint with a wider and deeper model, and more long rows."""
    config = sprint()
    model, train = config.model, config.train
    model.hidden_size, model.num_heads, model.intermediate_size = 128, 8, 160
    model.num_layers = model.global_every = 5
    model.init_scale, model.dense_init_scale = 0.03, 0.07
    config.curriculum.fractions = (0.25, 0.75)
    train.steps, train.learning_rate = 3_100, 4e-3
    return config
