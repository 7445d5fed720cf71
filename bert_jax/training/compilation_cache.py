"""Caching a run's compiled steps, so that a restart need not compile them again."""

import contextlib
import os
from collections.abc import Iterator

import jax
from jax.experimental.compilation_cache import compilation_cache

from bert_jax.config.kinds import PATH
from bert_jax.config.registry import read
from bert_jax.config.schema import Config, Scope, key, settings
from bert_jax.storage import files


@settings("train", Scope.RESUMABLE)
class CacheSettings:
    compilation_cache: str | None = key(
        None,
        PATH,
        "Folder for compiled steps, or `off`. None: in a `gs://` workdir, else in the local cache.",
    )


@contextlib.contextmanager
def compilation_cache_for(config: Config, workdir: files.Path) -> Iterator[None]:
    """Points JAX's compilation cache at the run's folder, and restores the setting on exit."""
    # Only host 0 writes to the cache, and a TPU's disk is lost with it, so a bucket is better.
    home = workdir if files.is_remote(workdir) else files.cache_dir()
    before = jax.config.values["jax_compilation_cache_dir"]
    folder = read(CacheSettings, config).compilation_cache or before or home / "compiled"
    _set_cache_dir(None if folder == "off" else os.fspath(files.as_path(folder)))
    try:
        yield
    finally:
        _set_cache_dir(before)


def _set_cache_dir(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()  # JAX otherwise keeps the first folder that it used.
