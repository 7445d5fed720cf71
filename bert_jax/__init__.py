"""BERT in JAX and Flax. In a notebook, start with `bert_jax.load`."""

import os
from typing import TYPE_CHECKING

from bert_jax.errors import InputError

if TYPE_CHECKING:
    from bert_jax.inference.loaded import LoadedBert

__all__ = ["InputError", "load"]


def load(source: str | os.PathLike[str], step: int | None = None) -> "LoadedBert":
    """Opens a model, on any number of devices, and writes nothing to it.

    Args:
      source: a workdir, one checkpoint in it, an exported folder, a folder in Google's format, or
        a Hugging Face name. Paths may be local or `gs://`.
      step: which of a workdir's checkpoints. By default the newest, or after fine-tuning the
        best on dev.
    """
    # Imported here, so that the command line can answer --help and set JAX up first.
    from bert_jax.checkpoints.sources import open_model
    from bert_jax.inference.loaded import LoadedBert

    return LoadedBert(open_model(source, step))
