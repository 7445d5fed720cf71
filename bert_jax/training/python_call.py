"""Training from a script or a notebook, where the command line has not set up flags and logs."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from absl import flags

from bert_jax.config.schema import Config
from bert_jax.storage import files
from bert_jax.training.callbacks import signals
from bert_jax.training.run import run_training


def run_from_python(config: Config, workdir: files.PathLike, **options: Any) -> None:
    flags.FLAGS.mark_as_parsed()  # Grain and Orbax read flags of their own.
    with _showing_logs():
        run_training(config, workdir, **options)
    signals.raise_if_signalled_late()  # The caller may be about to start another run.


@contextlib.contextmanager
def _showing_logs() -> Iterator[None]:
    """Shows our log, unless the caller has chosen a level for it."""
    logger, handler = logging.getLogger("bert_jax"), logging.StreamHandler()
    with contextlib.ExitStack() as undo:
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)
            undo.callback(logger.setLevel, logging.NOTSET)
            if not logger.hasHandlers():
                logger.addHandler(handler)
                undo.callback(logger.removeHandler, handler)
                # Orbax may add a handler to the root logger, which would repeat every line.
                logger.propagate = False
                undo.callback(setattr, logger, "propagate", True)
        yield
