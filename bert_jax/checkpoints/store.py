"""Reading our checkpoints, which are Orbax's. docs/checkpoints.md has the format."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from bert_jax.checkpoints import digests
from bert_jax.checkpoints.saved_model import SavedModel, fingerprint_of
from bert_jax.config.checks import checked_stored, model_keys
from bert_jax.config.curriculum import Curriculum, begun_phases
from bert_jax.config.registry import read
from bert_jax.config.schema import value_at
from bert_jax.errors import BertJaxError, InputError
from bert_jax.model.weights import Params
from bert_jax.storage import files, links
from bert_jax.tokenization import Tokenizer, tokenizer_from_json

FORMAT_VERSION = 2
CHECKPOINTS = "checkpoints"
RUN_RECORD = "run.json"  # beside that folder in a workdir
COMMITTED = "commit_success.txt"  # Orbax writes it last
_ARRAY_ITEMS = ("params", "objective", "objective_state", "optimizer")
_DESCRIPTION = {"step": int, "config": dict, "labels": list, "scores": dict}


def list_steps(folder: files.Path) -> list[int]:
    """The steps in a `checkpoints` folder that were written to the end."""
    steps = (path for path in files.list_dir(folder) if path.name.isdecimal())
    return sorted(int(path.name) for path in steps if (path / COMMITTED).exists())


def chosen_step(folder: files.Path) -> int:
    """The best on dev after fine-tuning, and otherwise the newest. 0 if there is none."""
    return best_step(folder) or max(list_steps(folder), default=0)


def best_step(folder: files.Path) -> int:
    """The step with the best dev score. 0 if none has one."""
    newest_first = (read_description(folder / str(step)) for step in reversed(list_steps(folder)))
    return best_of(itertools.takewhile(lambda stored: stored.get("best_by"), newest_first))


def best_of(descriptions: Iterable[dict[str, Any]]) -> int:
    merits = ((merit(x["scores"], x.get("best_by")), x["step"]) for x in descriptions)
    return max((pair for pair in merits if pair[0] is not None), default=(0, 0))[1]


def merit(scores: Mapping[str, Any], name: str | None) -> float | None:
    """The score of that name, negated if it is a loss, an error or a perplexity."""
    if (score := scores.get(name or "")) is None:
        return None
    words = str(name).rpartition("/")[2].split("_")  # A corpus's name may come first.
    return -score if {"loss", "error", "perplexity"} & set(words) else score


def has_blown_up(description: Mapping[str, Any]) -> bool:
    """Whether the loss at a checkpoint was worse than an untrained model's."""
    return description.get("health", {}).get("is_worse_than_untrained", False)


def is_in_a_run(path: files.Path) -> bool:
    """Whether a path is where a workdir keeps one of its steps."""
    return path.parent.name == CHECKPOINTS and (path.parent.parent / RUN_RECORD).exists()


def can_be_resumed(checkpoint: files.Path) -> bool:
    """False for a model that was saved on its own. An optimizer may have no state."""
    was_training = "last_healthy" in read_description(checkpoint).get("health", {})
    return was_training or (checkpoint / "optimizer").exists()


def is_checkpoint(path: files.Path) -> bool:
    return any((path / name).exists() for name in ("run/metadata", "params/_METADATA", COMMITTED))


def read_description(checkpoint: files.Path, hint: bool = True) -> dict[str, Any]:
    """All but the arrays and the tokenizer: the version, step, config, labels and scores."""
    if not (checkpoint / COMMITTED).exists():
        raise InputError(f"{checkpoint} was not written or copied to the end: no {COMMITTED}.")
    links.inside(checkpoint)
    with explaining_damage(checkpoint, hint):
        description = _read_json_item(checkpoint / "run")
    files.check_format(description, FORMAT_VERSION, checkpoint, _DESCRIPTION)
    with explaining_damage(checkpoint, hint):
        _check_description(description)
    return description


def read_tokenizer(checkpoint: files.Path) -> Tokenizer:
    description = read_description(checkpoint)
    with explaining_damage(checkpoint):
        return tokenizer_from_json(_checked_tokenizer(checkpoint, description), checkpoint)


def read_model(checkpoint: files.Path, steps: tuple[int, ...] = ()) -> SavedModel:
    """Reads the weights into host memory, and leaves the optimizer state alone."""
    description = read_description(checkpoint)
    with explaining_damage(checkpoint):
        params = _read_arrays(checkpoint / "params")
        digests.check_arrays({"params": params}, description.get("digests"))
    return SavedModel(
        source=os.fspath(checkpoint),
        config=checked_stored(description["config"]),
        tokenizer=read_tokenizer(checkpoint),
        params=params,
        labels=tuple(description["labels"]),
        null_threshold=description["scores"].get("null_threshold", 0.0),
        step=description["step"],
        steps=steps or (description["step"],),
        trained_length=trained_length(description),
        fingerprints=description.get("fingerprints", {}),
        has_blown_up=has_blown_up(description),
        phase=phase_of(description),
    )


def phase_of(description: Mapping[str, Any]) -> int | None:
    """The index of the phase that made a checkpoint. None if no run made it."""
    begun = begun_phases(checked_stored(description["config"]), description["step"])
    return description.get("phase", len(begun) - 1 if begun else None)


def trained_length(description: Mapping[str, Any]) -> int:
    """The longest input that a checkpoint's weights were trained on."""
    if length := description.get("trained_length"):
        return length
    # An older checkpoint does not say, but its config does unless it was given another model.
    config, step = checked_stored(description["config"]), description["step"]
    if not step or any(value_at(config, key) for key in model_keys()):
        return config.model.max_positions
    curriculum = read(Curriculum, config)
    bounds = itertools.pairwise(curriculum.bounds(config.train.steps))
    phases = zip(curriculum.seq_lengths, bounds, strict=True)
    return max(length for length, (start, stop) in phases if start < min(stop, step))


def read_shapes(checkpoint: files.Path, items: Iterable[str]) -> dict[str, Params]:
    """Of the arrays in those items, with `shape` as each leaf's attribute."""
    items = [name for name in items if (checkpoint / name).exists()]
    with (
        explaining_damage(checkpoint),
        contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler,
    ):
        for name in items:
            _check_array_names(links.inside(checkpoint, name))
        return {name: handler.metadata(checkpoint / name).tree for name in items}


def read_fingerprint(checkpoint: files.Path) -> str:
    """`SavedModel.fingerprint`, without needing the code of the model's parts."""
    with explaining_damage(checkpoint):
        return fingerprint_of(_read_arrays(links.inside(checkpoint, "params")))


def is_intact(checkpoint: files.Path) -> bool:
    """Reads all of a checkpoint, and compares it with its digests."""
    try:
        description = read_description(checkpoint, hint=False)
        with explaining_damage(checkpoint, hint=False):
            _checked_tokenizer(checkpoint, description)
            for item in (name for name in _ARRAY_ITEMS if (checkpoint / name).exists()):
                arrays = {item: _read_arrays(checkpoint / item)}
                digests.check_arrays(arrays, description.get("digests"))
    except InputError:
        return False
    return True


def copy_checkpoint(checkpoint: files.Path, target: files.Path) -> None:
    """The copy counts as a checkpoint only once it is whole."""
    pending = [path for path in files.list_dir(links.inside(checkpoint)) if path.name != COMMITTED]
    for path in pending:  # The list grows by the contents of each folder.
        pending += files.list_dir(path) if path.is_dir() else []
    for path in (*pending, checkpoint / COMMITTED):
        if not path.is_dir():
            copy = target / str(path).removeprefix(f"{checkpoint}/")
            files.make_dir(copy.parent)
            path.copy(copy, overwrite=True)


def delete_checkpoint(checkpoint: files.Path) -> None:
    (checkpoint / COMMITTED).unlink(missing_ok=True)  # What a kill leaves is then no checkpoint.
    checkpoint.rmtree(missing_ok=True)


def remove_unfinished(folder: files.Path) -> None:
    """Clears away what a killed run was in the middle of saving."""
    for path in files.list_dir(folder):
        if path.name.isdecimal() and not (path / COMMITTED).exists():
            path.rmtree()


def _check_description(description: dict[str, Any]) -> None:
    """Older checkpoints have no digests."""
    own = digests.of_json({name: x for name, x in description.items() if name != "digest"})
    if description.get("digest", own) != own:
        raise InputError("run/metadata does not have the digest that it was saved with.")


def _checked_tokenizer(checkpoint: files.Path, description: dict[str, Any]) -> dict[str, Any]:
    own = digests.of_json(stored := _read_json_item(checkpoint / "tokenizer"))
    if description.get("tokenizer_digest", own) != own:
        raise InputError("tokenizer/metadata does not have the digest that it was saved with.")
    return stored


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
def explaining_damage(checkpoint: files.Path, hint: bool = True) -> Iterator[None]:
    """Turns a failure to read into a message. With `hint`, that names the last good step."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError):
        raise
    except Exception as error:
        # An outage is no reason to give a checkpoint up, and another try may get past it.
        if files.is_remote(checkpoint) and not _shows_damage(error):
            raise BertJaxError(f"{checkpoint} could not be reached: {brief(error)}") from error
        message = f"{checkpoint} is damaged or cut short: {brief(error)}"
        if hint and (good := _last_good_step(checkpoint)) is not None:
            message += (
                f"\nThe last good checkpoint is step {good}. Load that step or, to resume from it, "
                f"pass --rewind_to={good}"
            )
        raise InputError(message) from error


def _last_good_step(damaged: files.Path) -> int | None:
    steps = list_steps(damaged.parent) if damaged.name.isdecimal() else []
    earlier = (step for step in reversed(steps) if step < int(damaged.name))
    return next((step for step in earlier if is_intact(damaged.parent / str(step))), None)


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


def brief(error: BaseException) -> str:
    """TensorStore follows its message with pages of detail in brackets."""
    return str(_root_cause(error)).split(" [")[0].strip()[:400]
