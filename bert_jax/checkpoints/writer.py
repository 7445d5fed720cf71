"""Writing checkpoints: a run's, which it also resumes from, and a model's on its own."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util
from ml_collections import ConfigDict

from bert_jax.checkpoints import digests, store, train_state
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.kinds import COUNT, NATURAL
from bert_jax.config.registry import read
from bert_jax.config.schema import Scope, key, settings
from bert_jax.errors import BertJaxError, InputError
from bert_jax.model.weights import Params
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer

# As in a bucket, so that a step can be copied from a disk into one.
_COMMIT_BY_FILE = ocp.path.atomicity.CommitFileTemporaryPath


@settings("train", Scope.RESUMABLE)
class Retention:
    checkpoint_every: int = key(5_000, COUNT, "Steps between checkpoints.")
    keep_last: int = key(3, COUNT, "How many of the newest checkpoints are kept.")
    keep_every: int = key(
        100_000, NATURAL, "Also save and keep every multiple of this step. 0: none."
    )


class CheckpointWriter:
    """Saves in the background and prunes old steps. Every host makes every call."""

    def __init__(
        self,
        folder: files.Path,
        config: ConfigDict,
        tokenizer: Tokenizer,
        labels: Sequence[str] = (),
        best_by: str | None = None,
    ) -> None:
        self._folder, self._config, self._tokenizer = folder, config, tokenizer
        self._labels, self._retention = labels, read(Retention, config)
        self.best = dataclasses.replace(store.read_best(folder), name=best_by)
        self.health = store.read_health(folder)
        policies = ocp.checkpoint_managers
        keep: list[Any] = [policies.LatestN(self._retention.keep_last), self.best, self.health]
        if self._retention.keep_every:
            keep.append(policies.EveryNSteps(self._retention.keep_every))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep),
            temporary_path_class=_COMMIT_BY_FILE,
        )
        self._manager = _Manager(folder, options=options)

    def restore(self, step: int, params: Params, optimizer: Any) -> tuple[Params, Any]:
        """Arrays with the shapes and shardings of those that are passed."""
        checkpoint = self._folder / str(step)
        description = store.read_description(checkpoint)
        version = description["format_version"]
        wanted = train_state.to_items(params, optimizer, version)
        shapes = store.read_shapes(checkpoint, wanted)
        with store.explaining_damage(checkpoint):
            digests.check_names(shapes, description.get("digests"))
        _check_same_arrays(shapes, wanted, checkpoint)
        args = {name: ocp.args.StandardRestore(own) for name, own in wanted.items()}
        with store.explaining_damage(checkpoint):
            items = dict(self._manager.restore(step, args=ocp.args.Composite(**args)))
            digests.check_arrays(items, description.get("digests"))
        return train_state.from_items(items, optimizer, version, step)

    def is_due(self, step: int) -> bool:
        periods = (self._retention.checkpoint_every, self._retention.keep_every)
        return any(period and step % period == 0 for period in periods)

    def save(self, step: int, params: Params, optimizer: Any, scores: dict[str, Any]) -> None:
        self.wait()  # The save in progress must still keep what was best and healthy before it.
        self.best.update(step, scores)
        self.health.last_healthy = step if self.health.is_healthy else self.health.last_healthy
        arrays = train_state.to_items(params, optimizer, store.FORMAT_VERSION)
        progress: dict[str, Any] = {"best_by": self.best.name, "gained_at": self.best.gained_at}
        progress |= {"scores": scores, "health": dataclasses.asdict(self.health)}
        items = _items(step, self._config, self._tokenizer, self._labels, progress, arrays)
        with self._explaining_failure():
            self._manager.save(step, args=items, force=True)

    def way_back(self) -> str:
        self.wait()
        return self.health.way_back(store.list_steps(self._folder))

    def check(self) -> None:
        """Raises if a save in the background has failed."""
        with self._explaining_failure():
            self._manager.check_for_errors()

    def wait(self) -> None:
        """Until the save in progress is whole."""
        with self._explaining_failure():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._explaining_failure():
            self._manager.close()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for all its faults.
            raise BertJaxError(
                f"A checkpoint could not be saved: {store.brief(error)}\n"
                f"Whole steps in {self._folder}: {store.list_steps(self._folder) or 'none'}."
            ) from error


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Leaves JAX's preemption sync to the loop.

        Hosts agree to stop at one more than the number that the sync was last given. Orbax would
        give it the saved step, in between the loop's own numbers, which may never reach that.
        """
        return False


def save_model(model: SavedModel, folder: files.Path) -> None:
    """A checkpoint that has no optimizer state, in a new folder."""
    if files.list_dir(folder) or (folder.exists() and not folder.is_dir()):
        raise InputError(f"{folder} exists. Choose a new folder.")
    scores = {"null_threshold": model.null_threshold} if model.null_threshold else {}
    arrays = {"params": jax.tree.map(np.asarray, model.params)}
    progress = {
        "scores": scores,
        "best_by": None,
        "trained_length": model.trained_length,
        "fingerprints": dict(model.fingerprints),
        "health": {"is_worse_than_untrained": model.has_blown_up},
    }
    items = _items(model.step or 0, model.config, model.tokenizer, model.labels, progress, arrays)
    files.make_dir(folder.parent)
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(temporary_path_class=_COMMIT_BY_FILE)
    )
    with contextlib.closing(
        ocp.Checkpointer(handler, temporary_path_class=_COMMIT_BY_FILE)
    ) as saver:
        saver.save(os.fspath(folder), args=items, force=True)


def _items(
    step: int,
    config: ConfigDict,
    tokenizer: Tokenizer,
    labels: Sequence[str],
    progress: dict[str, Any],
    arrays: train_state.Items,
) -> ocp.args.Composite:
    description = {
        "format_version": store.FORMAT_VERSION,
        "step": step,
        "config": config.to_dict(),
        "labels": list(labels),
        **progress,
        "digests": digests.of_arrays(arrays),
        "tokenizer_digest": digests.of_json(tokenizer.to_json()),
    }
    return ocp.args.Composite(
        run=ocp.args.JsonSave(description | {"digest": digests.of_json(description)}),
        tokenizer=ocp.args.JsonSave(tokenizer.to_json()),
        **{name: ocp.args.StandardSave(tree) for name, tree in arrays.items()},
    )


def _check_same_arrays(
    stored: train_state.Items, wanted: train_state.Items, path: files.Path
) -> None:
    old, new = (
        {name: tuple(x.shape) for name, x in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (stored, wanted)
    )
    if name := next((name for name in old | new if old.get(name) != new.get(name)), None):
        raise InputError(
            f"{path} does not fit this run: its {name} is {old.get(name, 'absent')}, and would now "
            f"be {new.get(name, 'absent')}. Either a part's code or keys have changed, or the "
            "checkpoint is incomplete. To start from its weights, use init_from in a new workdir."
        )
