"""Writing checkpoints: a run's, which it also resumes from, and a model's on its own."""

import concurrent.futures
import contextlib
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util
from ml_collections import ConfigDict

from bert_jax.checkpoints import digests, store, train_state
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.errors import BertJaxError, InputError
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer

# As in a bucket, so that a step can be copied from a disk into one.
_COMMIT_BY_FILE = ocp.path.atomicity.CommitFileTemporaryPath


class CheckpointWriter:
    """Writes a run's checkpoints in the background. Every host makes every call."""

    def __init__(
        self,
        folder: files.Path,
        config: ConfigDict,
        tokenizer: Tokenizer,
        labels: Sequence[str] = (),
    ) -> None:
        self._folder, self._config, self._tokenizer, self._labels = (
            folder,
            config,
            tokenizer,
            labels,
        )
        options = ocp.CheckpointManagerOptions(temporary_path_class=_COMMIT_BY_FILE)
        self._manager = _Manager(folder, options=options)
        self._background = concurrent.futures.ThreadPoolExecutor(1)
        self._completion: concurrent.futures.Future | None = None

    def restore(self, step: int, like: train_state.Arrays) -> train_state.Arrays:
        """Reads arrays with the shapes and shardings of those in `like`."""
        checkpoint = self._folder / str(step)
        description = store.read_description(checkpoint)
        version = description["format_version"]
        wanted = train_state.to_items(like, version)
        shapes = store.read_shapes(checkpoint, wanted)
        with store.explaining_damage(checkpoint):
            digests.check_names(shapes, description.get("digests"))
        _check_same_arrays(shapes, wanted, checkpoint)
        args = {name: ocp.args.StandardRestore(tree) for name, tree in wanted.items()}
        with store.explaining_damage(checkpoint):
            items = dict(self._manager.restore(step, args=ocp.args.Composite(**args)))
            digests.check_arrays(items, description.get("digests"))
        return train_state.from_items(items, like, version, step)

    def save(self, step: int, state: train_state.Arrays, facts: Mapping[str, Any]) -> None:
        """`facts` go into the checkpoint's description."""
        self.wait()
        arrays = train_state.to_items(state, store.FORMAT_VERSION)
        items = _items(step, self._config, self._tokenizer, self._labels, facts, arrays)
        with self._explaining_failure():
            self._manager.save(step, args=items, force=True)

    def complete(self, step: int, facts: Mapping[str, Any], expired: Sequence[int]) -> None:
        """Once the step is whole, `facts` replace its mark `pending`, and `expired` steps go."""
        facts, is_leader = copy.deepcopy(facts), jax.process_index() == 0

        def complete() -> None:
            self._manager.wait_until_finished()
            if is_leader:
                stored = store.read_description(checkpoint := self._folder / str(step))
                kept = {name: x for name, x in stored.items() if name not in ("pending", "digest")}
                files.write_json(checkpoint / "run/metadata", _with_digest(kept | dict(facts)))
                for old in expired:
                    store.delete_checkpoint(self._folder / str(old))

        self._completion = self._background.submit(complete)

    def check(self) -> None:
        """Raises if a save in the background has failed."""
        if self._completion and self._completion.done():
            self.wait()

    def wait(self) -> None:
        """Returns once the save in progress is whole."""
        completion, self._completion = self._completion, None
        with self._explaining_failure():
            if completion:
                completion.result()
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._background, self._explaining_failure(), contextlib.closing(self._manager):
            self.wait()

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
    """Writes a checkpoint that has no optimizer state, in a new folder."""
    if files.list_dir(folder) or (folder.exists() and not folder.is_dir()):
        raise InputError(f"{folder} exists. Choose a new folder.")
    if store.is_in_a_run(folder):
        raise InputError(f"{folder} would pass for a step of the run there. Choose another folder.")
    scores = {"null_threshold": model.null_threshold} if model.null_threshold else {}
    arrays = {"params": jax.tree.map(np.asarray, model.params)}
    facts = {
        "scores": scores,
        "best_by": None,
        "trained_length": model.trained_length,
        "phase": model.phase,
        "fingerprints": dict(model.fingerprints),
        "health": {"is_worse_than_untrained": model.has_blown_up},
    }
    items = _items(model.step or 0, model.config, model.tokenizer, model.labels, facts, arrays)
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
    facts: Mapping[str, Any],
    arrays: train_state.Items,
) -> ocp.args.Composite:
    description = {
        "format_version": store.FORMAT_VERSION,
        "step": step,
        "config": config.to_dict(),
        "labels": list(labels),
        **facts,
        "digests": digests.of_arrays(arrays),
        "tokenizer_digest": digests.of_json(tokenizer.to_json()),
    }
    return ocp.args.Composite(
        run=ocp.args.JsonSave(_with_digest(description)),
        tokenizer=ocp.args.JsonSave(tokenizer.to_json()),
        **{name: ocp.args.StandardSave(tree) for name, tree in arrays.items()},
    )


def _with_digest(description: dict[str, Any]) -> dict[str, Any]:
    return description | {"digest": digests.of_json(description)}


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
