"""Find hard negatives with a model, and write a file that `embed` and `rerank` train on.

bert-jax mine --model=sentence-transformers/all-MiniLM-L6-v2 --data=scifact --output=mined.jsonl
"""

import functools
from typing import Any

from absl import flags

from bert_jax.cli.config_flags import define_overrides, read_overrides
from bert_jax.cli.model_flags import define_dtype, define_model


def define(values: flags.FlagValues) -> None:
    string = functools.partial(flags.DEFINE_string, flag_values=values)
    define_model(values)
    string("data", None, "A folder in BEIR's layout, or a table of pairs.", required=True)
    flags.DEFINE_enum("split", "train", ["train", "dev", "test"], "Of a folder.", values)
    string("corpus", None, "A table of _id and text to search. If not given: the data's passages.")
    string("output", None, "A .jsonl file.", required=True)
    flags.DEFINE_integer("negatives", 4, "For each query.", 1, flag_values=values)
    flags.DEFINE_float(
        "margin",
        0.05,
        "A negative scores this share below the query's lowest positive. -1 takes the best "
        "passages, however they score.",
        -1,
        1,
        values,
    )
    string("teacher", None, "A reranker whose scores of the passages are written too.")
    flags.DEFINE_bool("overwrite", False, "Replace the output if it exists.", values)
    define_dtype(values)
    define_overrides(values, "--config.data.query_prompt='query: ', for how the data is read")


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.config.files import parse_overrides
    from bert_jax.inference.mining import MiningOptions, mine
    from bert_jax.inference.task_files import TaskData

    data = TaskData("retrieval", values.data, values.split, parse_overrides(read_overrides(values)))
    options = MiningOptions(**{name: getattr(values, name) for name in MiningOptions._fields})
    return mine(data, values.model, values.output, options)
