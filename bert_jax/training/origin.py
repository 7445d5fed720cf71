"""`init_from`: the model that a run starts from."""

import dataclasses
import logging

from ml_collections import ConfigDict

from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked
from bert_jax.errors import InputError
from bert_jax.model import Bert
from bert_jax.model.architecture import FIXED_BY_WEIGHTS
from bert_jax.model.bert import Params
from bert_jax.tokenization import Tokenizer
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Without `init_from`, every field is None."""

    model: ConfigDict | None = None
    fingerprint: str | None = None
    params: Params | None = None

    def fill(self, config: ConfigDict) -> ConfigDict:
        """The config with this model's architecture, which it may repeat but not contradict."""
        if self.model is None:
            return config
        fixed = {name: self.model[name] for name in FIXED_BY_WEIGHTS}
        conflicts = [
            f"\n  model.{name} is {config.model[name]} in the config and {value} in the weights"
            for name, value in fixed.items()
            if config.model[name] not in (None, value)
        ]
        if conflicts:
            raise InputError(
                f"init_from: {config.init_from} is another model:{''.join(conflicts)}\n"
                "Leave these keys as None, as --config=pretrain:continued does."
            )
        return checked(config, {f"model.{name}": value for name, value in fixed.items()})

    def params_for(self, module: Bert) -> Params | None:
        if self.params is not None:
            if new := [head for head in module.heads if head not in self.params]:
                log.warning("init_from lacks these heads, so they are new: %s.", ", ".join(new))
            wanted = ("embeddings", "encoder", *module.heads)
            if dropped := [part for part in self.params if part not in wanted]:
                log.info("These heads of init_from are dropped: %s.", ", ".join(dropped))
        return self.params


def find_origin(config: ConfigDict, workdir: Workdir, tokenizer: Tokenizer) -> Origin:
    if config.init_from is None:
        return Origin()
    stored = workdir.stored_config() if workdir.latest_step() else None
    if stored is not None and stored.init_from == config.init_from:
        # A resumed run has no need of the source, which may be gone or have moved on by now.
        return Origin(stored.model, workdir.record()["fingerprints"].get("init_from"))
    source = open_model(config.init_from)
    if source.tokenizer != tokenizer:
        raise InputError(
            f"data.path: {config.data.path} was prepared with another vocabulary or casing than "
            f"init_from has: {tokenizer} against {source.tokenizer}. "
            f"Prepare it with --tokenizer={config.init_from}"
        )
    return Origin(source.config.model, source.fingerprint(), source.params)
