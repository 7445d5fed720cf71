"""A sentence-transformers model is a chain of modules. modules.json lists them."""

from typing import Any, NamedTuple

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.known_settings import KnownSettings
from bert_jax.errors import InputError

FILE = "modules.json"
_FIELDS = ("type", "path")
# The library takes the first of these that the encoder's folder has.
ENCODER_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)

_OUTPUTS = ("last_hidden_state", "logits")
ENCODER = KnownSettings(
    followed={
        "max_seq_length": int,
        "query_length": int,
        "do_lower_case": bool,
        **dict.fromkeys(("tokenizer_args", "processor_kwargs"), dict),
        **dict.fromkeys(("model_args", "model_kwargs", "config_args", "config_kwargs"), dict),
    },
    harmless=("unpad_inputs", "backend", "cache_dir"),
    restricted={
        "transformer_task": ("feature-extraction", "sequence-classification"),
        "modality_config": tuple(
            {"text": {"method": "forward", "method_output_name": name}} for name in _OUTPUTS
        ),
        "module_output_name": ("token_embeddings", "scores"),
        "processing_kwargs": ({},),
        **dict.fromkeys(("document_length", "query_expansion"), ()),
        "tokenizer_name_or_path": (),
    },
)
# What it passes on to transformers' model and config.
_MODEL_ARGUMENTS = KnownSettings(
    followed={},
    harmless=(
        "trust_remote_code",
        "add_pooling_layer",
        "attn_implementation",
        "dtype",
        "torch_dtype",
    ),
)


class Module(NamedTuple):
    kind: str  # such as Pooling. A class from outside the library has its full name.
    folder: ModelFolder


class Encoder(NamedTuple):
    """The first module, which holds transformers' model and tokenizer."""

    folder: ModelFolder
    settings: dict[str, Any] = {}  # noqa: RUF012
    file: str = ""  # that holds the settings

    @property
    def lowercases(self) -> bool:
        return bool(self.settings.get("do_lower_case"))

    @property
    def tokenizer_settings(self) -> dict[str, Any]:
        """Those that replace the tokenizer's own."""
        stated = self.settings.get("tokenizer_args", self.settings.get("processor_kwargs")) or {}
        length = self.settings.get("max_seq_length")
        overrides = ({"model_max_length": length} if length else {}) | stated
        return {name: value for name, value in overrides.items() if name != "trust_remote_code"}

    def check(self) -> None:
        ENCODER.check(self.settings, where := f"{self.folder.name}: {self.file}")
        for name in ("model_args", "model_kwargs", "config_args", "config_kwargs"):
            _MODEL_ARGUMENTS.check(self.settings.get(name) or {}, f"{where}: {name}")


def read_modules(folder: ModelFolder) -> list[Module]:
    """Returns the modules in order, or none for a plain model of transformers."""
    modules = []
    for entry in folder.json(FILE, list) or []:
        if not isinstance(entry, dict) or not all(isinstance(entry.get(x), str) for x in _FIELDS):
            raise InputError(f"{folder.name}: {FILE} lists {entry!r}, which lacks a type or path.")
        is_built_in = entry["type"].startswith("sentence_transformers.")
        kind = entry["type"].rpartition(".")[2] if is_built_in else entry["type"]
        modules.append(Module(kind, folder.within(entry["path"])))
    return modules


def read_encoder(folder: ModelFolder) -> Encoder:
    """Returns the encoder of any model. Older sentence models keep theirs in a subfolder."""
    if not (modules := read_modules(folder)):
        return Encoder(folder)
    own = modules[0].folder
    stated = (Encoder(own, own.json(name) or {}, name) for name in ENCODER_FILES)
    return next((encoder for encoder in stated if encoder.settings), Encoder(own))
