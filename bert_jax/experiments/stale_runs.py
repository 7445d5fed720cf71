"""Finding a sweep's runs that were made from what a path held earlier."""

import collections
import functools
from collections.abc import Iterable

from bert_jax.checkpoints import store
from bert_jax.config.schema import flatten
from bert_jax.storage import files
from bert_jax.training.workdir import RECORD, Workdir

# The keys which, beside the files' contents, decide a fingerprint of labelled data.
_READING = (
    *("path", "train", "dev", "train_limit", "dev_limit", "dev_fraction", "dev_seed"),
    *("text_columns", "label_column", "label_columns", "word_column"),
    *("regression", "multi_label", "ignore_labels"),
)


def stale_runs(folder: files.Path, names: Iterable[str]) -> dict[str, str]:
    """Each one's name, and the key whose contents differ from those that the newest run found."""
    found = collections.defaultdict(list)
    for name in names:
        workdir = Workdir(folder / name)
        if (config := workdir.stored_config()) is None or not (workdir.path / RECORD).exists():
            continue
        values, started = flatten(config), (workdir.path / RECORD).stat().mtime
        for key, fingerprint in workdir.record()["fingerprints"].items():
            is_labelled = key in ("data.train", "data.dev")
            reading = [config.task, *(values[f"data.{k}"] for k in _READING)] if is_labelled else []
            found[key, values[key], repr(reading)].append((started, fingerprint or "", name))
    return {
        name: key
        for (key, *_), runs in found.items()
        for _, fingerprint, name in runs
        if fingerprint != max(runs)[1]
    }


class Parents:
    """A sweep's pre-training runs, which may have been deleted and made again."""

    def __init__(self, folder: files.Path) -> None:
        self._folder, self._fingerprint = folder, functools.cache(store.read_fingerprint)

    def has_changed(
        self, parent: str, step: int | None, child: str, key: str = "init_from"
    ) -> bool:
        """Since the child started from it."""
        recorded = Workdir(self._folder / child).record()["fingerprints"].get(key)
        if recorded is None or not (own := Workdir(self._folder / parent)).is_finished():
            return False
        checkpoint = own.checkpoints / str(step or own.latest_step())
        return checkpoint.exists() and self._fingerprint(checkpoint) != recorded
