"""The models that a run is given: `init_from`, `readout.twin` and `objective.teacher`."""

import contextlib
import dataclasses
import logging
from typing import NamedTuple, Self

from ml_collections import ConfigDict

from bert_jax.checkpoints import sentence_model, store
from bert_jax.checkpoints.added_rows import with_added_rows
from bert_jax.checkpoints.fewer_layers import with_fewer_layers
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_model
from bert_jax.config.checks import checked
from bert_jax.config.registry import read, values_of
from bert_jax.config.schema import value_at
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.architecture import OPPOSITE
from bert_jax.model.weights import Params
from bert_jax.tasks.objectives.objective import Objective
from bert_jax.tasks.objectives.teacher import TEACHER, Teacher, Teaching
from bert_jax.tokenization import Tokenizer
from bert_jax.training.inheritance import inherited_params
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Every field is None if its key is."""

    arch: Architecture | None = None
    fingerprint: str | None = None
    tokenizer: Tokenizer | None = None
    source: SavedModel | None = None  # None when the run resumes

    @classmethod
    def find(cls, config: ConfigDict, workdir: Workdir | None, key: str = "init_from") -> Self:
        """The model that `key` names."""
        if (name := value_at(config, key)) is None:
            return cls()
        if workdir and (checkpoint := workdir.latest_checkpoint()):
            stored = workdir.stored_config()
            # A resumed run has no need of the source, which may be gone or have moved on by now.
            if stored is not None and value_at(stored, key) == name:
                fingerprint = workdir.record()["fingerprints"].get(key)
                arch = Architecture.from_config(stored.model)
                with contextlib.suppress(InputError):  # The run may be about to go back past it.
                    return cls(arch, fingerprint, store.read_tokenizer(checkpoint))
        return cls.of(open_model(name))

    @classmethod
    def of(cls, source: SavedModel) -> Self:
        return cls(source.module.arch, source.fingerprint(), source.tokenizer, source)

    def grown_for(self, tokenizer: Tokenizer) -> Self:
        """With rows for the words that `tokenizer` has added to the source's."""
        if self.source is None or tokenizer.vocab_size <= self.source.tokenizer.vocab_size:
            return self
        source = with_added_rows(self.source, tokenizer)
        return dataclasses.replace(
            self, arch=source.module.arch, tokenizer=tokenizer, source=source
        )

    def fill(self, config: ConfigDict, vocab_size: int = 30_522) -> ConfigDict:
        """The config with every `model` key set: by this model, by the config, or derived.

        A config may repeat this model's architecture, but not contradict it.
        """
        fixed = self.arch.fixed_by_weights() if self.arch else {}
        # How vectors are pooled is not in the weights, so a config may choose anew.
        fixed |= {k: x for k in sentence_model.KEYS if (x := value_at(config, k)) is not None}
        conflicts = [
            f"\n  {name} is {value_at(config, name)} in the config and {value} in the weights"
            for name, value in fixed.items()
            if value_at(config, name) not in (None, value)
        ]
        if conflicts:
            name, cure = "init_from", "as --config=pretrain:continued does"
            if config.init_from is None:
                name, cure = "objective.teacher", "or set objective.start_from_teacher=False"
            raise InputError(
                f"{name}: {value_at(config, name)} is another model:{''.join(conflicts)}\n"
                f"Leave these keys as None, {cure}."
            )
        config = checked(config, fixed)
        return checked(config, values_of(Architecture.from_config(config.model, vocab_size)))


class Origins(NamedTuple):
    start: Origin
    twin: Origin
    teacher: Origin

    @classmethod
    def find(cls, config: ConfigDict, workdir: Workdir | None) -> Self:
        start, twin = Origin.find(config, workdir), Origin.find(config, workdir, "readout.twin")
        teacher = Origin.find(config, None, "objective.teacher")  # No checkpoint holds it.
        if teacher.source and config.objective.start_from_teacher:
            start = Origin.of(with_fewer_layers(teacher.source, config.model.num_layers))
            start = dataclasses.replace(start, fingerprint=None)  # The teacher's stands for it.
        return cls(start, twin, teacher)

    def grown_for(self, tokenizer: Tokenizer) -> "Origins":
        return self._replace(start=self.start.grown_for(tokenizer))

    def fingerprints(self) -> dict[str, str | None]:
        keys = ("init_from", "readout.twin", "objective.teacher")
        return {key: origin.fingerprint for key, origin in zip(keys, self, strict=True)}

    def teacher_for(self, config: ConfigDict, tokenizer: Tokenizer) -> Teacher | None:
        if (source := self.teacher.source) is None:
            return None
        if source.tokenizer != tokenizer:
            raise InputError(
                f"objective.teacher: {source.source} has another vocabulary or casing than the "
                f"model that learns from it: {source.tokenizer.difference_from(tokenizer)}."
            )
        longest, most = max(config.curriculum.seq_lengths), source.module.arch.max_positions
        if longest > most:
            raise InputError(
                f"curriculum.seq_lengths reaches {longest}, but objective.teacher takes {most}."
            )
        return Teacher(source.module, source.labels, read(Teaching, config))

    def fill(self, config: ConfigDict, vocab_size: int) -> ConfigDict:
        config = self.start.fill(config, vocab_size)
        if self.twin.source is not None:
            self._check_twin(Architecture.from_config(config.model), self.twin.source)
        return config

    def params_for(self, objective: Objective, labels: tuple[str, ...], keep_head: bool) -> Params:
        params = {}
        if self.start.source:
            params = inherited_params(self.start.source, objective.model(), labels, keep_head)
        if (teacher := self.teacher.source) is not None:
            params[TEACHER] = {p: teacher.params[p] for p in objective.teacher.module.param_specs()}
        if (twin := self.twin.source) is not None:
            params["twin"] = {part: twin.params[part] for part in ("embeddings", "encoder")}
        return params

    def _check_twin(self, arch: Architecture, twin: SavedModel) -> None:
        opposite = OPPOSITE.get(arch.direction, "opposite to a one-way init_from")
        found = twin.module.arch.fixed_by_weights()
        for name, value in (arch.fixed_by_weights() | {"model.direction": opposite}).items():
            if found.get(name) != value:
                raise InputError(
                    f"readout.twin: its {name} is {found.get(name)}, and must be {value}."
                )
        if (own := self.start.tokenizer) is not None and twin.tokenizer != own:
            raise InputError(
                "readout.twin has another vocabulary or casing than init_from: "
                f"{twin.tokenizer.difference_from(own)}."
            )
