"""`readout.twin`: a second model, of the opposite direction, whose layers a head reads too."""

from ml_collections import ConfigDict

from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.model.readout.twin import OPPOSITE
from bert_jax.model.weights import Params
from bert_jax.tasks.stage import Stage
from bert_jax.tokenization import Tokenizer
from bert_jax.training.sources import SourceRole


class Twin(SourceRole):
    key = "readout.twin"

    def check(self, config: ConfigDict, tokenizer: Tokenizer) -> None:
        arch, found = (
            Architecture.from_config(config.model),
            self.model.module.arch.fixed_by_weights(),
        )
        opposite = OPPOSITE.get(arch.direction, "opposite to a one-way init_from")
        for name, value in (arch.fixed_by_weights() | {"model.direction": opposite}).items():
            if found.get(name) != value:
                raise InputError(
                    f"readout.twin: its {name} is {found.get(name)}, and must be {value}."
                )
        if self.model.tokenizer != tokenizer:
            raise InputError(
                "readout.twin has another vocabulary or casing than init_from: "
                f"{self.model.tokenizer.difference_from(tokenizer)}."
            )

    def params(self, stage: Stage) -> Params:
        return {"twin": {part: self.model.params[part] for part in ("embeddings", "encoder")}}
