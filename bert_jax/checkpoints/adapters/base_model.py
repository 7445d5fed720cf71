"""Finding the model that an adapter was trained on, and reading the two as one folder."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from typing import Any

from bert_jax.checkpoints.adapters import settings
from bert_jax.checkpoints.folders import Commits, ModelFolder, open_folder
from bert_jax.checkpoints.weight_files import has_weights
from bert_jax.errors import InputError
from bert_jax.storage import files

log = logging.getLogger(__name__)

_WEIGHTS = re.compile(r"[^/]*\.(safetensors|bin|msgpack|ckpt)\b[^/]*")
_TOKENIZER = re.compile(r"[^/]*(token|vocab|merges|piece)[^/]*")
_TOKENIZER_MARKS = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json")


@contextlib.contextmanager
def open_with_base(source: str, commits: Commits | None = None) -> Iterator[ModelFolder]:
    """Opens a model's folder. What an adapter's folder lacks comes from the base that it names."""
    with open_folder(source, commits) as folder, contextlib.ExitStack() as stack:
        stated = settings.read_settings(folder)
        # As in transformers, weights beside an adapter on the hub are not its base. They are often
        # the merged model.
        if not stated or (
            not folder.commits and folder.file("config.json") and has_weights(folder)
        ):
            yield folder
            return
        name = _base_name(stated, source)
        log.info("%s is an adapter for %s.", source, name)
        try:
            base = stack.enter_context(open_folder(name, commits))
            _check_is_a_base(base)
        except InputError as error:
            raise InputError(
                f"{source} is an adapter, and the base_model_name_or_path in its {settings.FILE} "
                f"does not open. {error}"
            ) from None
        fetch = functools.partial(_from_either, folder, base)
        yield ModelFolder(source, fetch, commits={**folder.commits, **base.commits})


def _base_name(stated: dict[str, Any], source: str) -> str:
    name, revision = stated.get("base_model_name_or_path"), stated.get("revision")
    if not (name and isinstance(name, str)):
        raise InputError(
            f"{source} is an adapter without its base model. Set base_model_name_or_path in its "
            f"{settings.FILE}, or put the base's files beside it."
        )
    return f"{name}@{revision}" if revision and not files.as_path(name).exists() else name


def _check_is_a_base(base: ModelFolder) -> None:
    if base.file(settings.FILE):
        raise InputError(f"{base.name} holds an adapter too. Export it, and name the export.")
    if not base.file("config.json"):
        base.check_exists()
        raise InputError(f"{base.name} has no config.json.")


def _from_either(adapter: ModelFolder, base: ModelFolder, name: str) -> files.Path | None:
    """A tokenizer's files all come from one of the two folders, and so do a sentence model's."""
    marks: tuple[str, ...] = ("modules.json",)
    if name == "config.json" or name.startswith("adapter_"):
        marks = (name,)
    elif _WEIGHTS.fullmatch(name):
        marks = ()
    elif _TOKENIZER.fullmatch(name):
        marks = _TOKENIZER_MARKS
    return (adapter if any(map(adapter.file, marks)) else base).file(name)
