"""A run inside a user's own program or notebook, where no command line has set the process up."""

import contextlib
import logging
from collections.abc import Iterator

from absl import flags

from bert_jax.config.schema import Config
from bert_jax.storage import files
from bert_jax.training import stopping
from bert_jax.training.run import run


def run_from_python(
    config: Config, workdir: files.PathLike, accept_changes: bool, rewind_to: int | None = None
) -> None:
    flags.FLAGS.mark_as_parsed()  # Grain and Orbax read flags of their own.
    with _showing_logs():
        run(config, workdir, accept_changes, rewind_to=rewind_to)
    stopping.raise_if_signalled_late()  # The caller may be about to start another run.


@contextlib.contextmanager
def _showing_logs() -> Iterator[None]:
    """Unless the caller has chosen a level for our logger, and so decided what to see."""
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
