"""Table 7: frozen layers under a BiLSTM, on CoNLL.

Needs data.conll, and data.corpus at the laptop and mini scales.
"""

from bert_jax.configs.ablations import scales
from bert_jax.experiments.experiment import Experiment, Variant

LAST_FOUR = (-4, -3, -2, -1)


def get_config(scale: str = "paper") -> Experiment:
    depth = 12 if scale == "paper" else 5

    def variant(name: str, layers: tuple[int, ...], summed: bool, paper: float) -> Variant:
        readout = {"readout.layers": layers, "readout.weighted_sum": summed}
        return Variant(name, finetune=readout, paper=[paper])

    variants = [
        variant("Embeddings", (0,), False, 91.0),
        variant("Second-to-last layer", (-2,), False, 95.6),
        variant("Last layer", (-1,), False, 94.9),
        variant("Weighted sum of the last four", LAST_FOUR, True, 95.9),
        variant("Last four concatenated", LAST_FOUR, False, 96.1),
        variant(f"Weighted sum of layers 1 to {depth}", tuple(range(1, depth + 1)), True, 95.5),
    ]
    table = Experiment("Table 7: frozen features", [scales.FROZEN_NER], variants, seeds=5)
    table.init_from = "google-bert/bert-base-cased"
    table = scales.at_scale(scale, table, depth, [scales.Laptop.FROZEN_NER])
    if scale == "laptop" and table.pretrain is not None:
        table.pretrain.model.num_layers = depth
    return table
