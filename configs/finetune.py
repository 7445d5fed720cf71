"""Fine-tuning, with the paper's recipe for each task. docs/finetuning.md has the scores.

    bert-jax finetune --config=configs/finetune.py:mrpc --config.data.path=glue/MRPC \\
      --config.init_from=google-bert/bert-base-uncased --workdir=RUN

TASK         cola sst2 mrpc stsb qqp mnli qnli rte wnli squad1 squad2 swag ner classify embed rerank
TASK:frozen  The encoder is left as it is, and a new BiLSTM reads its last four layers.
TASK:lora    Only the heads and low-rank updates to the encoder's kernels are trained.
"""

from ml_collections import ConfigDict

from bert_jax.config import defaults

GLUE = ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli")
# Length, batch size, learning rate and epochs. For GLUE the paper searches 2e-5 to 5e-5 on dev.
RECIPES = {
    **dict.fromkeys([*GLUE, "classify"], (128, 32, 2e-5, 3)),
    "squad1": (384, 32, 5e-5, 3),
    "squad2": (384, 48, 5e-5, 2),
    "swag": (128, 16, 2e-5, 3),
    "ner": (512, 8, 5e-5, 4),  # The paper gives none. An example is a window over a document.
    "embed": (128, 64, 2e-5, 1),  # sentence-transformers' usual recipe
    "rerank": (512, 16, 2e-5, 1),
}


def get_config(variant: str = "") -> ConfigDict:
    task, _, option = variant.partition(":")
    if task not in RECIPES or option not in ("", *OPTIONS):
        raise ValueError(f"no variant {variant!r}; there are {', '.join(RECIPES)}.")
    config = defaults()
    config.task = task
    length, config.train.batch_size, config.train.learning_rate, config.train.epochs = RECIPES[task]
    config.curriculum.seq_lengths, config.curriculum.fractions = (length,), (1.0,)
    config.train.steps = config.eval.every = None
    config.train.warmup = 0.1
    config.train.log_every = 20
    config.train.checkpoint_every, config.train.keep_last, config.train.keep_every = 1_000, 1, 0
    if task == "ner":
        config.data.document_context = True
        config.data.window_step = 384
    return OPTIONS[option](config) if option else config


def lora(config: ConfigDict) -> ConfigDict:
    config.optimizer.name, config.train.learning_rate = "lora", 5e-4
    config.optimizer.lora.kernels = ("encoder",)  # Query and value alone, as in LoRA, learn less.
    return config


def frozen(config: ConfigDict) -> ConfigDict:
    config.readout.frozen = config.readout.bilstm = True
    config.readout.layers = (-4, -3, -2, -1)
    config.model.dropout = 0.3  # Only for the new layers: a frozen encoder has no dropout.
    config.train.learning_rate = 1e-3
    if config.task == "ner":  # CoNLL has only 1,089 windows, and a new BiLSTM needs many steps.
        config.train.batch_size, config.train.epochs = 2, 6
    return config


OPTIONS = {"frozen": frozen, "lora": lora}
