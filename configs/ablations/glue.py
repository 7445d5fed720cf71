"""GLUE as in the paper, with four learning rates and several seeds.

Needs data.glue, and data.corpus at the laptop and mini scales. For another model, pass
--config.init_from. The paper's figures are those of base. `glue:families` compares the released
BERT, GPT and RoBERTa.
"""

from bert_jax.configs.ablations import scales
from bert_jax.experiments.experiment import Column, Experiment, Variant

# The paper's average is over these nine. It leaves WNLI out.
PAPER = [
    (scales.MNLI, 84.6),
    (Column("MNLI-mm", "mnli", "accuracy_mismatched"), 83.4),
    (Column("QQP F1", "qqp", "f1"), 71.2),
    (scales.QNLI, 90.5),
    (scales.SST2, 93.5),
    (Column("CoLA", "cola", "matthews"), 52.1),
    (Column("STS-B", "stsb", "spearman"), 85.8),
    (Column("MRPC F1", "mrpc", "f1"), 88.9),
    (Column("RTE", "rte", "accuracy"), 66.4),
]
# Table 1's GPT, on the test sets.
GPT = (82.1, 81.4, 70.3, 87.4, 91.3, 45.4, 80.0, 82.3, 56.0)
OTHER_FAMILIES = [
    Variant("GPT", finetune={"init_from": "openai-community/openai-gpt"}, paper=GPT),
    Variant("RoBERTa", finetune={"init_from": "FacebookAI/roberta-base"}),
]
SMALL = [scales.Laptop.SST2, scales.Laptop.STSB]


def _without_learning_rate(column: Column) -> Column:
    """Returns the column without its learning rate, so that the grid can choose one."""
    others = {key: value for key, value in column.finetune.items() if key != "train.learning_rate"}
    return Column(column.name, column.recipe, column.score, others)


def get_config(scale: str = "paper") -> Experiment:
    if scale == "families":
        table = get_config("paper")
        table.variants = [*table.variants, *OTHER_FAMILIES]
        return table
    columns, paper = zip(*PAPER, strict=True)
    table = Experiment("GLUE", columns, [Variant("BERT", paper=paper)], seeds=5, mean=True)
    table.init_from = "google-bert/bert-base-uncased"
    table = scales.at_scale(scale, table, laptop_columns=[_without_learning_rate(c) for c in SMALL])
    table.grid = (
        scales.LEARNING_RATES if scale == "paper" else {"train.learning_rate": (1e-3, 5e-4)}
    )
    table.notes = [
        *table.notes,
        "These scores are on dev. The paper's are on the hidden test sets.",
    ]
    return table
