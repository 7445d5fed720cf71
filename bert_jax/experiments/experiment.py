"""The definition of an ablation: a table whose rows are variants and whose columns are scores.

Changes to a config are dicts by dotted name, as in {"objective.nsp": False}.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config import checked, kinds
from bert_jax.config.files import parse_overrides, parse_value, run_config_file
from bert_jax.errors import InputError

Changes = Mapping[str, Any]

PRETRAIN = "pretrain."
DATA_KEYS = (
    "corpus",
    "glue",
    "squad",
    "conll",
    "swag",
    "classify",
    "embed",
    "rerank",
    "retrieval",
    "ud",
    "blimp",
)
_SWEEP_KEYS = {
    **{f"data.{name}": kinds.PATH for name in DATA_KEYS},
    "init_from": kinds.PATH,
    "seeds": kinds.COUNT,
    "pretrain_seeds": kinds.COUNT,
    "skip": kinds.tuple_of(kinds.PART, "tasks"),
}


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    # A variant of configs/finetune.py, or "probe:NAME". None: the pre-training run's own score.
    recipe: str | None
    score: str
    finetune: Changes = dataclasses.field(default_factory=dict)  # to the recipe, or to the probe

    @property
    def probe(self) -> str | None:
        kind, _, name = (self.recipe or "").partition(":")
        return name if kind == "probe" else None

    @property
    def task(self) -> str | None:
        """The recipe's task, unless `finetune` names another."""
        if self.recipe is None or self.probe is not None:
            return None
        return self.finetune.get("task", self.recipe.partition(":")[0])


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    pretrain: Changes = dataclasses.field(default_factory=dict)
    finetune: Changes = dataclasses.field(default_factory=dict)
    paper: Sequence[float | None] = ()  # the paper's figure in each column
    step: int | None = None  # the pre-training step to fine-tune from. None: the last.
    twin: Changes | None = None  # a second pre-training run, for `readout.twin`


@dataclasses.dataclass
class Experiment:
    title: str
    columns: Sequence[Column]
    variants: Sequence[Variant]  # The first is the baseline.
    pretrain: ConfigDict | None = None  # the recipe that the variants change
    init_from: str | None = None  # a finished model, in place of pre-training
    finetune: Changes = dataclasses.field(default_factory=dict)  # for every task
    # The values to search, of fine-tuning keys and of pre-training keys after "pretrain.".
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: int = 1  # fine-tuning runs of each setting
    pretrain_seeds: int = 1
    skip: Sequence[str] = ()  # tasks and probes whose columns are left out
    mean: bool = False  # whether to add a column with the mean of the others
    notes: Sequence[str] = ()  # for the report
    data: dict[str, str] = dataclasses.field(
        default_factory=dict
    )  # by DATA_KEYS, or a probe's name
    # Sets train.steps of each variant that states none, so that its FLOPs equal the baseline's.
    equal_flops: bool = False


def split_grid(grid: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits a grid, or a point on it, into its pre-training keys and its fine-tuning keys."""
    pretrain = {k.removeprefix(PRETRAIN): x for k, x in grid.items() if k.startswith(PRETRAIN)}
    return pretrain, {k: x for k, x in grid.items() if not k.startswith(PRETRAIN)}


def load_experiment(name: str, overrides: Mapping[str, str] = {}) -> Experiment:
    experiment = run_config_file(name, Experiment)
    pretrain: dict[str, str] = {}  # Checked together, since a key may need a chosen part.
    for key, text in overrides.items():
        section, _, rest = key.partition(".")
        if section == "pretrain" and experiment.pretrain is not None:
            pretrain[rest] = text
            experiment.grid = {k: values for k, values in experiment.grid.items() if k != key}
        elif section == "finetune":
            experiment.finetune = {**experiment.finetune, **parse_overrides({rest: text})}
            experiment.grid = {k: values for k, values in experiment.grid.items() if k != rest}
        elif section == "grid":
            name, items = rest.removeprefix(PRETRAIN), text.strip("()[] ").split(",")
            values = [parse_overrides({name: item.strip()})[name] for item in items]
            experiment.grid = {**experiment.grid, rest: values}
        elif section == "data" and rest in (*DATA_KEYS, *(c.probe for c in experiment.columns)):
            experiment.data[rest] = text
        elif key not in _SWEEP_KEYS:
            raise InputError(
                f"A sweep has no key {key}. It takes {', '.join(_SWEEP_KEYS)}, and a run's keys "
                "after pretrain., finetune. or grid., as in --config.pretrain.train.steps=1000."
            )
        else:
            setattr(experiment, key, _parse_sweep_value(key, text))
    if pretrain:
        experiment.pretrain = checked(experiment.pretrain, parse_overrides(pretrain))
    if both := [key for key in overrides if f"grid.{key.removeprefix('finetune.')}" in overrides]:
        raise InputError(f"{both[0]} is set, and is in the grid too.")
    ignored = [key for key in overrides if key.startswith((PRETRAIN, "pretrain_seeds"))]
    if ignored and experiment.init_from is not None:
        raise InputError(
            f"{ignored[0]} would have no effect, because init_from is {experiment.init_from}. "
            "To pre-train instead, pass --config.init_from=None."
        )
    return experiment


def _parse_sweep_value(key: str, text: str) -> Any:
    kind = _SWEEP_KEYS[key]
    if (value := parse_value(text or "None", kind)) is None and kind is not kinds.COUNT:
        return () if key == "skip" else None
    try:
        return kind.convert(value)
    except ValueError:
        raise InputError(f"{key} must be {kind.description}, not {text!r}.") from None
