"""A probe: a score of a pre-trained model that needs no fine-tuning."""

import dataclasses
from typing import ClassVar, Protocol

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.kinds import PART, tuple_of
from bert_jax.config.registry import Slot, read
from bert_jax.config.schema import PRETRAINING, Config, Scope, key, settings
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.tasks.scores import Scores
from bert_jax.tokenization import Tokenizer


@settings("eval", Scope.RESUMABLE, read_in=PRETRAINING)
class ProbeSettings:
    probes: tuple[str, ...] | None = key(
        None, tuple_of(PART, "names"), "[Probes](evaluation.md) to score at each evaluation."
    )


class Loaded(Protocol):
    """The model that a probe is given. It is what `bert_jax.load` returns."""

    def as_saved(self) -> SavedModel: ...


@dataclasses.dataclass(eq=False)
class Probe:
    """Override `scores`, and `read` if the probe has data. Its key for the data is `path`."""

    slot: ClassVar = Slot("eval.probes", "eval", Scope.RESUMABLE)

    def read(self) -> None:
        """Reads and checks the data. It is called once, before anything compiles."""

    def check(self, module: Bert, tokenizer: Tokenizer) -> None:
        """Raises InputError if such a model cannot be scored. It is called after `read`."""

    def fingerprint(self) -> str:
        """Returns a digest of the data that was read, by which a sweep knows a stored score."""
        return ""

    def scores(self, bert: Loaded) -> Scores:
        raise NotImplementedError


def probes_of(config: Config) -> dict[str, Probe]:
    """Returns the probes that the config names. They have not read their data."""
    names = read(ProbeSettings, config).probes or ()
    return {name: Probe.slot.find(name, config)() for name in names}


def required_path(path: str | None, probe: str) -> str:
    if path is None:
        raise InputError(f"The probe {probe} needs its data in eval.{probe}.path.")
    return path


def require_mlm_head(module: Bert, probe: str) -> None:
    if "mlm" not in module.heads:
        raise InputError(f"{probe} needs a model with an MLM head, and this one has none.")
