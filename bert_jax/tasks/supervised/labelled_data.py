"""Finding, reading and checking the training and dev records of a fine-tuning run."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ml_collections import ConfigDict

from bert_jax.config import checked, registry
from bert_jax.config.behavior import OLDEST
from bert_jax.config.kinds import COUNT, NAME, PATH, SEED, SHARE
from bert_jax.config.schema import FINETUNING, Scope, key, settings
from bert_jax.data.labelled.copies import choose_dev, group_copies
from bert_jax.data.labelled.rows import column_name
from bert_jax.data.labelled.splits import NoSuchSplit, Source
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base import Supervised, find_task
from bert_jax.tasks.supervised.base.setup import CONDITIONS

log = logging.getLogger(__name__)


@settings("data", Scope.RESUMABLE, read_in=FINETUNING)
class DataFiles:
    train: str | None = key(None, PATH, "The training file, in place of the folder's.")
    dev: str | None = key(None, PATH, "The dev file, in place of the folder's.")
    train_rows: tuple[str, ...] | None = key(
        None,
        CONDITIONS,
        "Train only on the rows that have these values, as in `is_duplicate=1`.",
        scope=Scope.RUN,
    )
    encoding: str = key("utf-8", NAME, "Of a task's files without a byte-order mark.")
    train_limit: int | None = key(
        None, COUNT, "Use only this many examples from the file's start.", scope=Scope.RUN
    )
    dev_limit: int | None = key(None, COUNT, "The same for dev.", scope=Scope.RUN)
    dev_fraction: float | None = key(
        None, SHARE, "Without a dev file: take this much of each class for dev.", scope=Scope.RUN
    )
    dev_seed: int = key(0, SEED, "Chooses those examples, whatever `seed` is.", scope=Scope.RUN)


class LabelledData(NamedTuple):
    config: ConfigDict  # with the keys that the training file decided
    labels: tuple[str, ...]
    train: list[Any]
    devs: dict[str, list[Any]]  # by split

    @classmethod
    def read(cls, config: ConfigDict) -> Self:
        task, data = find_task(config.task, config), registry.read(DataFiles, config)
        train_source, dev_sources = _sources(task, config, data)
        config = checked(config, task.settings_from(train_source, config))
        train = task.read(train_source, config)
        labels = task.labels_in(train, config)
        devs = {split: task.read(x, config)[: data.dev_limit] for split, x in dev_sources.items()}
        if data.dev_fraction:
            if devs:
                raise InputError(
                    f"data.dev_fraction has no effect: there is {next(iter(dev_sources.values()))}."
                )
            train, dev = _split_off_dev(task, train, config)
            devs = {"dev": task.as_dev(dev, train_source, config)[: data.dev_limit]}
        for records in devs.values():
            task.check_labels(records, labels)
        return cls(config, labels, train[: data.train_limit], devs)

    def overlap(self) -> dict[str, list[str]]:
        """Returns, for each dev split, the places of the records whose text is also trained on."""
        task = find_task(self.config.task, self.config)
        seen = {key for keys in task.copy_keys(self.train) for key in keys}
        return {
            split: [
                record.where
                for record, keys in zip(records, task.copy_keys(records), strict=True)
                if not seen.isdisjoint(keys)
            ]
            for split, records in self.devs.items()
        }

    def fingerprints(self) -> dict[str, str]:
        return {"data.train": _digest([self.train]), "data.dev": _digest(self.devs.values())}


def configured(source: Source, config: ConfigDict, use: str | None = None) -> Source:
    """Returns the source with the config's choice of rows and columns."""
    conditions = config.data.train_rows if use == "train" else config.data.dev_rows
    unused = tuple(map(column_name, config.data.unused_columns or ()))
    return dataclasses.replace(source, use=use, conditions=conditions or (), unused_columns=unused)


def _sources(
    task: Supervised[Any, Any], config: ConfigDict, data: DataFiles
) -> tuple[Source, dict[str, Source]]:
    folder = config.data.path
    if data.train is None and folder is None:
        raise InputError("Set --config.data.path to the task's folder, or data.train and data.dev.")

    def find(key: str, split: str) -> Source:
        name = str({"train": data.train, "dev": data.dev, "path": folder}[key])
        try:
            source = task.layout.find(name, split, data.encoding, alone=key != "path")
        except InputError as error:
            raise type(error)(f"data.{key}: {error}") from None
        source = configured(source, config, "train" if split == "train" else "dev")
        return dataclasses.replace(source, old_rules=config.behavior_version == OLDEST)

    train = find("train" if data.train else "path", "train")
    if data.dev:
        return train, {"dev": find("dev", "dev")}
    devs = {}
    for split in task.dev_splits if folder else ():
        try:
            devs[split] = find("path", split)
        except NoSuchSplit as error:
            log.warning("%s", error)
    if not devs and not data.dev_fraction:
        log.warning(
            "Without dev data there are no scores, and the last step is the model. "
            "data.dev_fraction=0.1 would take some from the training file."
        )
    return train, devs


def _split_off_dev(
    task: Supervised[Any, Any], records: list[Any], config: ConfigDict
) -> tuple[list[Any], list[Any]]:
    """Returns the training and the dev records, each in the file's order."""
    groups, fraction = group_copies(task.copy_keys(records)), config.data.dev_fraction
    if config.behavior_version == OLDEST:  # Such a run began with its copies on both sides.
        groups = [[index] for index in range(len(records))]
    chosen = choose_dev(groups, [*map(task.stratum, records)], fraction, config.data.dev_seed)
    if not chosen:
        raise InputError(
            f"data.dev_fraction: {fraction} of {len(records):,} examples is none. Those that share "
            f"a text or a document stay together, in {len(groups):,} group(s)."
        )
    log.info(f"Took {len(chosen):,} of them for dev.")
    train = [record for index, record in enumerate(records) if index not in chosen]
    return train, [records[index] for index in sorted(chosen)]


def _digest(splits: Iterable[Sequence[Any]]) -> str:
    digest = hashlib.sha256()
    for records in splits:
        for record in records:
            # All but `where`, which may move. What is no JSON value, as a corpus, has a digest.
            digest.update(json.dumps(record[1:], default=lambda x: x.fingerprint).encode())
        digest.update(b"\n")
    return digest.hexdigest()[:16]
