"""Our checkpoints, in Orbax. docs/checkpoints.md has the format."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from ml_collections import ConfigDict

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config import checked
from bert_jax.errors import BertJaxError, InputError
from bert_jax.model.bert import Params
from bert_jax.storage import files, links
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

FORMAT_VERSION = 1
CHECKPOINTS = "checkpoints"
RUN_RECORD = "run.json"  # beside that folder in a workdir
_COMMITTED = "commit_success.txt"  # Orbax writes it last
_DESCRIPTION = {"step": int, "config": dict, "labels": list, "scores": dict}
_NO_BEST = (-math.inf, 0)


def list_steps(folder: files.Path) -> list[int]:
    """The steps in a `checkpoints` folder that were written to the end."""
    steps = (path for path in files.list_dir(folder) if path.name.isdecimal())
    return sorted(int(path.name) for path in steps if (path / _COMMITTED).exists())


def chosen_step(folder: files.Path) -> int:
    """The best on dev after fine-tuning, and otherwise the newest. 0 if there is none."""
    return _best(folder)[1] or max(list_steps(folder), default=0)


def has_best(folder: files.Path) -> bool:
    return _best(folder) != _NO_BEST


def is_checkpoint(path: files.Path) -> bool:
    return any((path / name).exists() for name in ("run/metadata", "params/_METADATA", _COMMITTED))


def read_description(checkpoint: files.Path) -> dict[str, Any]:
    """All but the arrays and the tokenizer: the version, step, config, labels and scores."""
    if not (checkpoint / _COMMITTED).exists():
        raise InputError(f"{checkpoint} was not written or copied to the end: no {_COMMITTED}.")
    links.inside(checkpoint)
    with _explaining_damage(checkpoint):
        description = _read_json_item(checkpoint / "run")
    files.check_format(description, FORMAT_VERSION, checkpoint, _DESCRIPTION)
    return description


def read_tokenizer(checkpoint: files.Path) -> Tokenizer:
    read_description(checkpoint)
    with _explaining_damage(checkpoint):
        return tokenizer_from_json(_read_json_item(checkpoint / "tokenizer"), checkpoint)


def read_model(checkpoint: files.Path, steps: tuple[int, ...] = ()) -> SavedModel:
    """Reads the weights into host memory, and leaves the optimizer state alone."""
    description = read_description(checkpoint)
    with _explaining_damage(checkpoint):
        params = _read_arrays(checkpoint / "params")
    return SavedModel(
        source=os.fspath(checkpoint),
        config=checked(description["config"]),
        tokenizer=read_tokenizer(checkpoint),
        params=params,
        labels=tuple(description["labels"]),
        null_threshold=description["scores"].get("null_threshold", 0.0),
        step=description["step"],
        steps=steps or (description["step"],),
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
        self._labels, self._best_by = list(labels), best_by
        self._best = _KeepBest(*(_best(folder) if best_by else _NO_BEST))
        policies = ocp.checkpoint_managers
        keep: list[Any] = [policies.LatestN(config.train.keep_last), self._best]
        if config.train.keep_every:
            keep.append(policies.EveryNSteps(config.train.keep_every))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep),
            # As in a bucket, so that a step can be copied from a disk into one.
            temporary_path_class=ocp.path.atomicity.CommitFileTemporaryPath,
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def restore(self, step: int, target: dict[str, Any]) -> dict[str, Any]:
        """The arrays of each item in `target`, with the shardings that it asks for."""
        items = {name: ocp.args.StandardRestore(shapes) for name, shapes in target.items()}
        with _explaining_damage(self._folder / str(step)):
            for name in target:
                _check_array_names(links.inside(self._folder / str(step), name))
            return dict(self._manager.restore(step, args=ocp.args.Composite(**items)))

    def is_best(self, scores: dict[str, Any]) -> bool:
        score = scores.get(self._best_by or "")
        return score is not None and score >= self._best.score

    def save(self, step: int, arrays: dict[str, Any], scores: dict[str, Any]) -> None:
        if self._best_by and self.is_best(scores):
            self.wait()  # The save before prunes by the best that is whole.
            self._best.score, self._best.step = scores[self._best_by], step
        description = {
            "format_version": FORMAT_VERSION,
            "step": step,
            "config": self._config.to_dict(),
            "labels": self._labels,
            "scores": scores,
            "best_by": self._best_by,
        }
        items = ocp.args.Composite(
            run=ocp.args.JsonSave(description),
            tokenizer=ocp.args.JsonSave(self._tokenizer.to_json()),
            **{name: ocp.args.StandardSave(tree) for name, tree in arrays.items()},
        )
        with self._explaining_failure():
            self._manager.save(step, args=items, force=True)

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
                f"A checkpoint could not be saved: {_brief(error)}\n"
                f"Whole steps in {self._folder}: {list_steps(self._folder) or 'none'}."
            ) from error


@dataclasses.dataclass
class _KeepBest:
    """A policy for Orbax. Its own would store the scores a second time."""

    score: float
    step: int

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step == self.step for checkpoint in checkpoints]


def _best(folder: files.Path) -> tuple[float, int]:
    """The highest score of a fine-tuning run, and the latest step that has it."""
    best = _NO_BEST
    for step in reversed(list_steps(folder)):
        description = read_description(folder / str(step))
        if not (name := description.get("best_by")):
            break
        if (score := description["scores"].get(name)) is not None:
            best = max(best, (score, step))
    return best


def remove_unfinished(folder: files.Path) -> None:
    """Clears away what a killed run was in the middle of saving."""
    for path in files.list_dir(folder):
        if path.name.isdecimal() and not (path / _COMMITTED).exists():
            path.rmtree()


def _read_json_item(item: files.Path) -> dict[str, Any]:
    return files.read_json(item / "metadata")  # Orbax's name for the file of a JSON item


def _check_array_names(item: files.Path) -> None:
    """Orbax would take a name for a path, if the arrays were not in its own database."""
    metadata = files.read_json(path := item / "_METADATA")
    if metadata["use_ocdbt"] is not True:
        raise InputError(f"{path} does not have use_ocdbt, so bert_jax did not write it.")
    for array in metadata["tree_metadata"].values():
        for key in array["key_metadata"]:
            links.plain_name(key["key"], path)


def _read_arrays(item: files.Path) -> Params:
    _check_array_names(item)
    # The handler alone, because a checkpointer would wait for the other hosts.
    handler = ocp.PyTreeCheckpointHandler()
    try:
        as_numpy = ocp.RestoreArgs(restore_type=np.ndarray)
        how = jax.tree.map(lambda _: as_numpy, handler.metadata(item).tree)
        return handler.restore(item, args=ocp.args.PyTreeRestore(restore_args=how))
    finally:
        handler.close()


@contextlib.contextmanager
def _explaining_damage(checkpoint: files.Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        # An outage is no reason to give a checkpoint up, and another try may get past it.
        if files.is_remote(checkpoint) and not _shows_damage(error):
            raise BertJaxError(f"{checkpoint} could not be reached: {_brief(error)}") from error
        message = f"{checkpoint} is damaged or cut short: {_brief(error)}"
        if (good := _last_good_step(checkpoint)) is not None:
            message += (
                f"\nThe last good checkpoint is step {good}. Load that step or, to resume from it, "
                f"move the later ones out of {checkpoint.parent}."
            )
        raise InputError(message) from error


def _last_good_step(damaged: files.Path) -> int | None:
    for step in reversed(list_steps(damaged.parent) if damaged.name.isdecimal() else []):
        checkpoint = damaged.parent / str(step)
        if step < int(damaged.name):
            with contextlib.suppress(Exception):
                _read_json_item(links.inside(checkpoint) / "run")
                _read_arrays(checkpoint / "params")
                return step
    return None


def _shows_damage(error: BaseException) -> bool:
    """Whether the storage answered, with something missing or malformed."""
    cause = _root_cause(error)
    codes = ("NOT_FOUND", "DATA_LOSS", "OUT_OF_RANGE")  # TensorStore's
    answered = (FileNotFoundError, InputError, KeyError, json.JSONDecodeError)
    return isinstance(cause, answered) or any(code in str(cause) for code in codes)


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def _brief(error: BaseException) -> str:
    """TensorStore follows its message with pages of detail in brackets."""
    return str(_root_cause(error)).split(" [")[0].strip()[:400]
