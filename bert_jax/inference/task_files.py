"""`evaluate` and `predict`: a task's file in, scores or a file of predictions out."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sources import open_model
from bert_jax.checkpoints.task_settings import INPUT_KEYS, is_input_key
from bert_jax.config import checked
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.inference.predictor import Predictor
from bert_jax.parallel import hosts
from bert_jax.parallel.mesh import MeshShape
from bert_jax.storage import files
from bert_jax.tasks.scores import plain_scores
from bert_jax.tasks.supervised.base import find_task


class TaskData(NamedTuple):
    task: str
    name: str  # a file, a folder or tfds:NAME
    split: str  # of a folder or a TFDS set
    overrides: Mapping[str, Any] = {}  # of the keys by which a model reads its input

    def source(self) -> Source:
        for key in self.overrides:
            if key != "data.encoding" and not is_input_key(key, self.task):
                raise InputError(
                    f"{key} has no effect here. These do: data.encoding, {', '.join(INPUT_KEYS)}."
                )
        encoding = self.overrides.get("data.encoding", "utf-8")
        return find_task(self.task).layout.find(self.name, self.split, encoding)


def evaluate_models(data: TaskData, models: Sequence[str]) -> dict[str, Any]:
    hosts.join()
    with hosts.together():
        source, predictor = data.source(), _predictor(data, models)
        records = _labelled_records(predictor, source)
    return _scores(predictor, records)


def evaluate_loaded(data: TaskData, model: SavedModel) -> dict[str, Any]:
    """On this process's device alone."""
    source, predictor = data.source(), Predictor(data.task, [model], data.overrides)
    return _scores(predictor, _labelled_records(predictor, source))


def evaluate_predictions(data: TaskData, predictions: files.PathLike) -> dict[str, Any]:
    source, config = data.source(), checked({"task": data.task}, data.overrides)
    kind = find_task(data.task, config)
    records = kind.read(source, config)
    predicted = kind.read_predictions(Source(files.as_path(predictions)), records)
    return {"examples": len(records), **plain_scores(kind.scores(records, predicted))}


def write_predictions(
    data: TaskData, models: Sequence[str], output: files.PathLike, overwrite: bool = False
) -> dict[str, Any]:
    hosts.join()
    with hosts.together():
        source = data.source()
        paths = _output_paths(data, source, output, overwrite) if hosts.is_leader() else []
        predictor = _predictor(data, models)
        records = predictor.kind.read(source, predictor.setup.config, labelled=False)
    predictions = predictor.predict(records)
    with hosts.together():
        texts = predictor.kind.output_texts(records, predictions, paths[0]) if paths else []
        for path, text in zip(paths, texts, strict=True):
            files.write_bytes(path, text.encode(errors="replace"))
    written = hosts.exchange([os.fspath(path) for path in paths])[0]
    return {"examples": len(records), "output": written[0], "files": written}


def _labelled_records(predictor: Predictor, source: Source) -> list[Any]:
    records = predictor.kind.read(source, predictor.setup.config)
    predictor.kind.check_labels(records, predictor.setup.labels)
    return records


def _scores(predictor: Predictor, records: Sequence[Any]) -> dict[str, Any]:
    scores = predictor.kind.scores(records, predictor.predict(records))
    if predictor.setup.config.task == "squad2":
        scores["null_threshold"] = predictor.setup.null_threshold
    return {"examples": len(records), **plain_scores(scores)}


def _predictor(data: TaskData, models: Sequence[str]) -> Predictor:
    mesh = MeshShape(fsdp=1).build(jax.devices())
    return Predictor(data.task, [open_model(model) for model in models], data.overrides, mesh)


def _output_paths(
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
