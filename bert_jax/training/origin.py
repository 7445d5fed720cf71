"""`init_from`: the model that a run starts from."""

import dataclasses
import logging

from ml_collections import ConfigDict

from bert_jax.checkpoints import store
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_model
from bert_jax.config import checked, flatten
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert
from bert_jax.model.architecture import FIXED_BY_WEIGHTS
from bert_jax.model.bert import ENCODER_PARTS, HEADS, Params
from bert_jax.tokenization import Tokenizer
from bert_jax.training.workdir import Workdir

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Without `init_from`, every field is None."""

    model: ConfigDict | None = None
    fingerprint: str | None = None
    tokenizer: Tokenizer | None = None
    source: SavedModel | None = None  # None when the run resumes

    def fill(self, config: ConfigDict, vocab_size: int = 30_522) -> ConfigDict:
        """The config with every `model` key set: by this model, by the config, or derived."""
        arch = Architecture.from_config(self._impose(config).model, vocab_size)
        return checked(config, flatten({"model": dataclasses.asdict(arch)}))

    def _impose(self, config: ConfigDict) -> ConfigDict:
        """A config may repeat this model's architecture, but not contradict it."""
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

    def params_for(self, module: Bert, labels: tuple[str, ...] = ()) -> Params | None:
        """The parts of the source that mean in `module` what they meant there."""
        if (source := self.source) is None:
            return None
        wanted = module.param_shapes()
        params = {part: weights for part, weights in source.params.items() if part in wanted}
        if source.module.readout != module.readout:
            params = {part: params[part] for part in (*ENCODER_PARTS, "mlm") if part in params}
        for head in {"classifier", "tagger"} & set(params):
            head_params = params.pop(head)
            if sorted(source.labels) == sorted(labels):
                order = [source.labels.index(label) for label in labels]
                params[head] = {name: weight[..., order] for name, weight in head_params.items()}
        if new := [head for head in HEADS if head in wanted and head not in params]:
            log.warning("init_from has none that fit, so these heads are new: %s.", ", ".join(new))
        if dropped := [part for part in source.params if part not in params]:
            log.info("These heads of init_from are dropped: %s.", ", ".join(dropped))
        return params


def find_origin(config: ConfigDict, workdir: Workdir, key: str = "init_from") -> Origin:
    """The model that `key` names."""
    if (name := flatten(config)[key]) is None:
        return Origin()
    checkpoint = workdir.latest_checkpoint()
    stored = workdir.stored_config() if checkpoint else None
    if checkpoint and stored is not None and flatten(stored)[key] == name:
        # A resumed run has no need of the source, which may be gone or have moved on by now.
        fingerprint = workdir.record()["fingerprints"].get(key)
        return Origin(stored.model, fingerprint, store.read_tokenizer(checkpoint))
    source = open_model(name)
    return Origin(source.config.model, source.fingerprint(), source.tokenizer, source)
