"""The methods by which a task writes its predictions to files, and reads them back."""

import abc
from collections.abc import Sequence
from typing import Generic, TypeVar

from bert_jax.data.labelled.splits import Source
from bert_jax.storage import files
from bert_jax.tasks.supervised.base.reading import Record

Prediction = TypeVar("Prediction")


class Writing(abc.ABC, Generic[Record, Prediction]):
    output_name = "predictions.tsv"  # of the file, if `--output` is a folder

    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        """Returns the paths of the files that `predict --output` writes."""
        return [output / self.output_name if is_folder else output]

    @abc.abstractmethod
    def output_texts(
        self, records: Sequence[Record], predictions: Sequence[Prediction], first: files.Path
    ) -> list[str]:
        """Returns the text of each of those files. `first` is the first file's path."""

    def continued(self, text: str, path: files.Path) -> str:
        """Returns the text for a later part of a `stream`, as it is appended to the file."""
        raise NotImplementedError

    @abc.abstractmethod
    def read_predictions(self, source: Source, records: Sequence[Record]) -> list[Prediction]:
        """Returns each record's prediction from the first of those files."""
