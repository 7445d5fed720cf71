"""The flags that `evaluate` and `predict` share."""

import functools
from typing import TYPE_CHECKING

from absl import flags

from bert_jax.cli.config_flags import define_overrides, read_overrides
from bert_jax.cli.model_flags import define_dtype

if TYPE_CHECKING:
    from bert_jax.inference.task_files import TaskData

_SPLITS = ["train", "dev", "dev_mismatched", "test", "test_mismatched"]


def define_task(values: flags.FlagValues, split: str | None, needs_model: bool) -> None:
    string = functools.partial(flags.DEFINE_string, flag_values=values)
    tasks = "cola sst2 mrpc stsb qqp mnli qnli rte wnli squad1 squad2 swag ner classify embed"
    tasks += " retrieval rerank"
    probes = (
        "" if needs_model else " Or a probe: mlm minimal_pairs pos dependencies entities chunks."
    )
    string("task", None, f"One of: {tasks}, or your own. If not given: the model's.{probes}")
    string("data", None, "A file. With --split, the task's folder or tfds:NAME.", required=True)
    usual = "" if split else " If not given: dev, or test for retrieval and rerank."
    flags.DEFINE_enum("split", split, _SPLITS, f"Of a folder or TFDS set.{usual}", values)
    string(
        "model",
        None,
        "A fine-tuned workdir, checkpoint, folder or Hugging Face name. A,B,C is an ensemble.",
        required=needs_model,
    )
    define_dtype(values)
    define_overrides(values, "--config.data.encoding=cp1252, for how the data is read")


def read_task(values: flags.FlagValues) -> "TaskData":
    from bert_jax.config.files import parse_overrides
    from bert_jax.inference.task_files import TaskData

    return TaskData(
        values.task or "", values.data, values.split, parse_overrides(read_overrides(values))
    )
