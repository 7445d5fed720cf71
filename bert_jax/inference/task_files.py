"""The work of `evaluate` and `predict`: scoring a task's file, or writing its predictions."""

import contextlib
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import tqdm

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_model
from bert_jax.checkpoints.task_settings import INPUT_KEYS, is_input_key, keys_of_task
from bert_jax.config import checked
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.inference.predictor import Predictor, task_of
from bert_jax.parallel import hosts
from bert_jax.parallel.mesh import MeshShape
from bert_jax.storage import files
from bert_jax.tasks.scores import plain_scores
from bert_jax.tasks.supervised.base import find_task
from bert_jax.tasks.supervised.base.summary import log_account, log_example
from bert_jax.tasks.supervised.labelled_data import configured

RECORDS_AT_ONCE = 16_384
_PROBABILITIES_AT_ONCE = 2**21


class TaskData(NamedTuple):
    """The data that the flags of `evaluate` or `predict` name."""

    task: str  # empty: the model's own
    name: str  # a file, a folder or tfds:NAME
    split: str | None  # of a folder or a TFDS set. None: the one that the task is scored on.
    overrides: Mapping[str, Any] = {}  # of the keys by which a model reads its input

    def source(self) -> Source:
        for key in self.overrides:
            if key != "data.encoding" and not is_input_key(key, self.task):
                known = ", ".join(["data.encoding", *keys_of_task(self.task), *INPUT_KEYS])
                raise InputError(f"{key} has no effect here. These do: {known}.")
        task, encoding = find_task(self.task), self.overrides.get("data.encoding", "utf-8")
        return task.layout.find(self.name, self.split or task.scored_split, encoding)


def evaluate_models(
    data: TaskData,
    models: Sequence[str],
    dtype: str = "float32",
    output: files.PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the scores. With an `output`, it also writes the predictions that they are of."""
    hosts.join()
    with hosts.together():
        data, source, predictor = open_task(data, models, dtype)
        paths = output_paths(data, source, output, overwrite) if output else []
        records = _labelled_records(predictor, source)
    predictions = predictor.predict(records)
    if paths and hosts.is_leader():
        texts = predictor.task.output_texts(records, predictions, paths[0])
        for path, text in zip(paths, texts, strict=True):
            files.write_bytes(path, text.encode(errors="replace"))
    return _scores(predictor, records, predictions)


def evaluate_loaded(data: TaskData, model: SavedModel) -> dict[str, Any]:
    """Returns the scores of a model in memory, computed on this process's devices alone."""
    source, predictor = data.source(), Predictor(data.task, [model], data.overrides)
    records = _labelled_records(predictor, source)
    return _scores(predictor, records, predictor.predict(records))


def evaluate_predictions(data: TaskData, predictions: files.PathLike) -> dict[str, Any]:
    source, config = data.source(), checked({"task": data.task}, data.overrides)
    task = find_task(data.task, config)
    records = task.read(configured(source, config), config)
    task.check_gold(records, config)
    predicted = task.read_predictions(Source(files.as_path(predictions)), records)
    return {"examples": len(records), **plain_scores(task.scores(records, predicted))}


def write_predictions(
    data: TaskData,
    models: Sequence[str],
    output: files.PathLike,
    overwrite: bool = False,
    dtype: str = "float32",
) -> dict[str, Any]:
    hosts.join()
    with hosts.together():
        data, source, predictor = open_task(data, models, dtype)
        paths = output_paths(data, source, output, overwrite) if hosts.is_leader() else []
        source = configured(source, predictor.setup.config)
        parts = _parts(predictor, source)
        remaining = iter(parts())  # This pass finds a bad row before the work.
        first: list[Any] = next(remaining, [])
        total = len(first) + sum(map(len, remaining))
        log_account(source, total, Counter())
        _log_first(predictor, first)
    task = predictor.task
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(files.atomic_writer(path)) for path in paths]
        bar = stack.enter_context(tqdm.tqdm(total=total, unit="example", disable=None, delay=5))
        for number, records in enumerate(parts()):
            predictions = predictor.predict(records)
            texts = task.output_texts(records, predictions, paths[0]) if paths else []
            for path, file, text in zip(paths, outputs, texts, strict=True):
                part = task.continued(text, path) if number else text
                file.write(part.encode(errors="replace"))
            bar.update(len(records))
    written = hosts.exchange([os.fspath(path) for path in paths])[0]
    return {"examples": total, "output": written[0], "files": written}


def _parts(predictor: Predictor, source: Source) -> Callable[[], Iterable[list[Any]]]:
    """Returns a function that gives the records in parts: streamed if the task can, else whole."""
    task, config = predictor.task, predictor.setup.config
    if task.declares("streams", "read_records", "output_texts"):
        size = min(RECORDS_AT_ONCE, 1 + _PROBABILITIES_AT_ONCE // (1 + len(predictor.setup.labels)))
        return lambda: task.stream(source, config, size)
    return functools.cache(lambda: [task.read_records(source, config, labelled=False)])


def _labelled_records(predictor: Predictor, source: Source) -> list[Any]:
    config = predictor.setup.config
    records = predictor.task.read(configured(source, config), config)
    predictor.task.check_labels(records, predictor.setup.labels)
    _log_first(predictor, records)
    return records


def _log_first(predictor: Predictor, records: Sequence[Any]) -> None:
    for example in predictor.task.examples(records[:1], predictor.setup, training=False)[:1]:
        log_example(example, "", predictor.setup)


def _scores(predictor: Predictor, records: Sequence[Any], predictions: list[Any]) -> dict[str, Any]:
    scores = predictor.task.scores(records, predictions)
    if predictor.setup.config.task == "squad2":
        scores["null_threshold"] = predictor.setup.null_threshold
    return {"examples": len(records), **plain_scores(scores)}


def open_task(
    data: TaskData, models: Sequence[str], dtype: str
) -> tuple[TaskData, Source, Predictor]:
    if data.task:
        data.source()  # A wrong path is found before a model is downloaded.
    opened = [dataclasses.replace(open_model(model), dtype=dtype) for model in models]
    data = data._replace(task=data.task or task_of(opened[0]))
    mesh = MeshShape(fsdp=1).build(jax.devices())
    return data, data.source(), Predictor(data.task, opened, data.overrides, mesh)


def output_paths(
    data: TaskData, source: Source, output: files.PathLike, overwrite: bool
) -> list[files.Path]:
    target = files.as_path(output)
    is_folder = os.fspath(output).endswith("/") or target.is_dir()
    paths = find_task(data.task).output_names(target, is_folder, source)
    for path in paths:
        if path == source.path or (path.exists() and not overwrite):
            raise InputError(f"--output: {path} exists. Choose another name, or pass --overwrite.")
    files.make_dir(paths[0].parent)
    return paths
