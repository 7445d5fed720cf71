"""The objectives after the paper at equal FLOPs, a generator's included.

Needs data.corpus, .glue and .squad. On a laptop it needs data.corpus, .ud, .conll and .blimp.
FLOPs depend on the vocabulary's size, so it is set here. For another size, pass
--config.pretrain.model.vocab_size.
"""

from typing import Any

from bert_jax.configs.ablations import scales
from bert_jax.configs.ablations.scales import MNLI, MRPC, QNLI, SQUAD, SST2
from bert_jax.experiments.experiment import Experiment, Variant

MLM = {"objective.nsp": False}
ELECTRA = {"objective.name": "electra", "masking.mask": 0.85, "masking.random": 0.0}
DEBERTA_V3 = ELECTRA | {"objective.name": "deberta_v3", "objective.electra.generator_width": 1.0}
GPT_BERT = {"objective.name": "gpt_bert", "model.mlm_shift": True}
TWO_RATES = {"objective.name": "two_rates", "masking.rate": 0.05}
VOCAB_SIZES = {"paper": 30_522, "laptop": 8_192, "mini": 2_048}


def causal_then_masked(scale: str) -> dict[str, Any]:
    """Splits a quarter of the steps off the first phase, and reads those left to right."""
    recipe = scales.at_scale(scale, Experiment("", [], [Variant("")])).pretrain
    curriculum = recipe.curriculum  # type: ignore[union-attr]
    (first, *later), lengths, sizes = (
        curriculum.fractions,
        curriculum.seq_lengths,
        curriculum.batch_sizes,
    )
    return {
        "curriculum.seq_lengths": (lengths[0], *lengths),
        "curriculum.batch_sizes": sizes and (sizes[0], *sizes),
        "curriculum.fractions": (0.25, first - 0.25, *later),
        "curriculum.directions": ("left_to_right", *["both"] * len(lengths)),
    }


def get_config(scale: str = "paper") -> Experiment:
    variants = [
        Variant("MLM", MLM),
        Variant("Spans", MLM | {"masking.spans": True}),
        Variant("Sentence order", MLM | {"objective.sop": True}),
        Variant("ELECTRA", MLM | ELECTRA),
        Variant("DeBERTa-v3's sharing", MLM | DEBERTA_V3),
        Variant("Causal, then masked", MLM | causal_then_masked(scale)),
        Variant("GPT-BERT", MLM | GPT_BERT),
        Variant("Two rates", MLM | TWO_RATES),
        Variant("Diffusion", MLM | {"objective.name": "diffusion"}),
    ]
    table = Experiment(
        "Later objectives at equal FLOPs",
        [MNLI, QNLI, MRPC, SST2, SQUAD],
        variants,
        grid=scales.LEARNING_RATES,
        seeds=3,
        equal_flops=True,
    )
    table = scales.at_scale(scale, table)
    table.pretrain.model.vocab_size = VOCAB_SIZES[scale]  # type: ignore[union-attr]
    return table
