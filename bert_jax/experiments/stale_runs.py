"""Finding a sweep's runs that were made from what a path held earlier."""

import collections
import functools
from collections.abc import Iterable

from bert_jax.checkpoints import store
from bert_jax.config.schema import flatten
from bert_jax.storage import files
from bert_jax.training.workdir.folder import RECORD, Workdir
from bert_jax.training.workdir.provenance import changed_contents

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
        if (stored := workdir.provenance()) is None or not (workdir.path / RECORD).exists():
            continue
        values, started = flatten(stored.config), (workdir.path / RECORD).stat().mtime
        for key, fingerprint in stored.fingerprints.items():
            reading = []
            if key in ("data.train", "data.dev"):
                reading = [values["task"], *(values[f"data.{k}"] for k in _READING)]
                reading += [values["behavior_version"]] if values["data.dev_fraction"] else []
            found[key, values.get(key), repr(reading)].append((started, name, {key: fingerprint}))
    return {
        name: key
        for (key, *_), runs in found.items()
        for _, name, fingerprints in runs
        if changed_contents(fingerprints, max(runs)[2])
    }


class Parents:
    """A sweep's pre-training runs, which may have been deleted and made again."""

    def __init__(self, folder: files.Path) -> None:
        self._folder, self._fingerprint = folder, functools.cache(store.read_fingerprint)

    def has_changed(self, parent: str, step: int | None, child: str) -> bool:
        """Whether the parent's weights differ from those that the child started from."""
        workdir = Workdir(self._folder / parent)
        checkpoint = workdir.checkpoint(step or workdir.latest_step())
        if not (workdir.is_finished() and checkpoint.exists()):
            return False
        recorded = Workdir(self._folder / child).record()["fingerprints"]
        return bool(changed_contents(recorded, {"init_from": self._fingerprint(checkpoint)}))
