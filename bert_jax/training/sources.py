"""The models that a run is given. Each is named by a config key, and has a role in the run."""

import logging
from typing import ClassVar

from ml_collections import ConfigDict

from bert_jax.checkpoints import sentence_model, store
from bert_jax.checkpoints.added_rows import with_added_rows
from bert_jax.checkpoints.folders import Commits
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import current_fingerprint, open_model
from bert_jax.config.behavior import OLDEST
from bert_jax.config.checks import checked
from bert_jax.config.registry import values_of
from bert_jax.config.schema import value_at
from bert_jax.errors import BertJaxError, InputError
from bert_jax.model import Architecture
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.tasks.stage import Stage
from bert_jax.tokenization import Tokenizer
from bert_jax.training.inheritance import inherited_params, keeps_head
from bert_jax.training.workdir import Workdir
from bert_jax.training.workdir.start import PreviousRun

log = logging.getLogger(__name__)


class SourceRole:
    """What a run does with the model that one key names. Defining a subclass adds the role."""

    key: ClassVar[str]  # of the kind MODEL
    is_needed_to_resume: ClassVar[bool] = False  # True if no checkpoint holds its weights
    how_to_change_shape: ClassVar[str] = ""  # for the message, if a config contradicts its model
    roles: ClassVar[dict[str, type["SourceRole"]]] = {}

    def __init_subclass__(cls) -> None:
        SourceRole.roles[cls.key] = cls

    def __init__(self, model: SavedModel) -> None:
        self.model = model

    @classmethod
    def check_config(cls, config: ConfigDict) -> None:
        """Checks its keys, whether or not they name a model."""

    @classmethod
    def starts_the_run(cls, config: ConfigDict) -> bool:
        """Whether the run takes its shape, its tokenizer and its first weights from this model."""
        return False

    def starting_model(self, config: ConfigDict) -> SavedModel:
        return self.model

    def check(self, config: ConfigDict, tokenizer: Tokenizer) -> None:
        """Raises InputError if the model does not suit the run."""

    def adapt(self, objective: Objective, config: ConfigDict) -> Objective:
        """The objective, or another in its place that also uses this model."""
        return objective

    def params(self, stage: Stage) -> Params:
        """The top-level parts that it adds to the run's weights."""
        return {}


class InitFrom(SourceRole):
    key = "init_from"
    how_to_change_shape = "as --config=pretrain:continued does"

    @classmethod
    def starts_the_run(cls, config: ConfigDict) -> bool:
        return True


class SourceModels:
    """All the models of one run, opened. A run that resumes needs only their fingerprints."""

    def __init__(self, config: ConfigDict, previous: PreviousRun | None = None) -> None:
        self._previous = previous if previous and previous.checkpoint else None
        self.fingerprints: dict[str, str | None] = {}
        self.run_ids: dict[str, str | None] = {}  # of the sources that are workdirs
        self.commits: dict[str, Commits] = {}  # of the sources that come from the hub
        self._moved_on: list[str] = []  # the keys whose own runs have since reached another step
        self._roles: dict[str, SourceRole] = {}
        named = [role for key, role in SourceRole.roles.items() if value_at(config, key)]
        for role in named:
            self._open(role, value_at(config, role.key))

        self._starter = next((role for role in named if role.starts_the_run(config)), None)
        self._start: SavedModel | None = None
        self.tokenizer: Tokenizer | None = None  # of the model that the run starts from
        if self._starter and self._previous and self._previous.checkpoint:
            self.tokenizer = store.read_tokenizer(self._previous.checkpoint)
        elif self._starter:
            self._start = self._roles[self._starter.key].starting_model(config)
            self.tokenizer = self._start.tokenizer

    @property
    def start_fingerprint(self) -> str | None:
        return self.fingerprints[self._starter.key] if self._starter else None

    @property
    def trained_length(self) -> int:
        """The longest input that the first weights have been trained on."""
        return self._start.trained_length if self._start else 0

    def moved_on(self, config: ConfigDict) -> list[str]:
        """The keys whose workdir or name on the hub gives other weights than this run has."""
        newest = {key: current_fingerprint(value_at(config, key)) for key in self.commits}
        changed = [key for key in newest if newest[key] not in (None, self.fingerprints[key])]
        return self._moved_on + changed

    def complete(self, config: ConfigDict, tokenizer: Tokenizer) -> ConfigDict:
        """The config with every `model` key set: by the starting model, or else derived."""
        arch, first_added = None, None
        if self._start:
            if tokenizer.vocab_size > (known := self._start.tokenizer.vocab_size):
                self._start = with_added_rows(self._start, tokenizer)
                first_added = None if config.behavior_version == OLDEST else known
            arch = self._start.module.arch
        elif self._starter and self._previous:
            stored = self._previous.provenance.config
            arch, first_added = (
                Architecture.from_config(stored.model),
                stored.train.first_added_token,
            )
        if arch and self._starter:
            config = _with_architecture(config, arch, self._starter)
        derived = values_of(Architecture.from_config(config.model, tokenizer.vocab_size))
        config = checked(config, derived | {"train.first_added_token": first_added})
        for role in self._roles.values():
            role.check(config, tokenizer)
        return config

    def adapt(self, objective: Objective, config: ConfigDict) -> Objective:
        for role in self._roles.values():
            objective = role.adapt(objective, config)
        return objective

    def take_params(self, stage: Stage) -> Params:
        """The weights that the run does not make itself. This object then lets go of them."""
        params: Params = {}
        if start := self._start:
            keep_head = keeps_head(start, stage.config, stage.labels, stage.fingerprints)
            params = inherited_params(start, stage.objective.model(), stage.labels, keep_head)
        for role in self._roles.values():
            params |= role.params(stage)
        self._start, self._roles = None, {}
        return params

    def _open(self, role: type[SourceRole], name: str) -> None:
        key, previous = role.key, self._previous
        can_do_without = previous is not None and not role.is_needed_to_resume
        is_same_path = previous is not None and value_at(previous.provenance.config, key) == name
        recorded = previous.provenance.fingerprints.get(key) if previous else None
        commits = previous.record.get("commits", {}).get(key) if previous and is_same_path else None
        try:
            model = open_model(name, commits=commits)  # A run stays with those that it began with.
        except BertJaxError:
            if not (can_do_without and is_same_path):
                raise
            self.fingerprints[key] = recorded
            return
        self.fingerprints[key] = model.fingerprint()
        if model.commits:
            self.commits[key] = model.commits
        if not can_do_without:
            self._roles[key] = role(model)
        if not (source := Workdir(name)).steps():
            return
        self.run_ids[key] = source.record().get("id")
        if previous is None and model.has_blown_up:
            raise InputError(
                f"{key}: the run in {name} ended worse than an untrained model. Name one of its "
                f"steps {source.steps()}, as in {name}/checkpoints/{source.steps()[0]}."
            )
        recorded_id = previous.record.get("source_runs", {}).get(key) if previous else None
        is_same_run = can_do_without and is_same_path and recorded_id == self.run_ids[key]
        if is_same_run and recorded not in (None, self.fingerprints[key]):
            self.fingerprints[key] = recorded
            self._moved_on.append(key)


def _with_architecture(
    config: ConfigDict, arch: Architecture, role: type[SourceRole]
) -> ConfigDict:
    """A config may repeat the starting model's architecture, but not contradict it."""
    fixed = arch.fixed_by_weights()
    # How vectors are pooled is not in the weights, so a config may choose anew.
    fixed |= {k: x for k in sentence_model.KEYS if (x := value_at(config, k)) is not None}
    conflicts = [
        f"\n  {name} is {value_at(config, name)} in the config and {value} in the weights"
        for name, value in fixed.items()
        if value_at(config, name) not in (None, value)
    ]
    if conflicts:
        raise InputError(
            f"{role.key}: {value_at(config, role.key)} is another model:{''.join(conflicts)}\n"
            f"Leave these keys as None, {role.how_to_change_shape}."
        )
    return checked(config, fixed)
