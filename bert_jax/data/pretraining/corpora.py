"""The corpora that `data.path` names, and the rows of each."""

import dataclasses
import logging
import os
from collections.abc import Callable
from typing import Self

import numpy as np

from bert_jax.config.curriculum import phase_config
from bert_jax.config.kinds import COUNT, NATURAL, WEIGHTS
from bert_jax.config.registry import read
from bert_jax.config.schema import PRETRAINING, Config, Scope, key, settings, value_at
from bert_jax.data.corpus import Corpus, Split, read_manifest, read_tokenizer
from bert_jax.data.corpus.store import CACHED_SHARDS
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.mixture import Rows
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.windows import WindowedShards, Windows
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_WITHOUT_NSP = "or train without NSP: --config.objective.nsp=False"


@settings("data", read_in=PRETRAINING)
class CorpusSettings:
    weights: tuple[float, ...] | None = key(
        None, WEIGHTS, "Each corpus's share of the rows. None: by size."
    )
    shuffle_tokens: int = key(2**26, COUNT, "Tokens that a host holds and shuffles at a time.")
    cached_shards: int = key(
        CACHED_SHARDS, NATURAL, "Shards from a bucket kept on a host's disk.", scope=Scope.RESUMABLE
    )


def corpus_paths(config: Config) -> list[str]:
    if (stated := value_at(config, "data.path")) is None:
        raise InputError("Set --config.data.path to a corpus made by `bert-jax prepare`.")
    paths = files.comma_separated(stated)
    for index in range(len(value_at(config, "curriculum.seq_lengths"))):
        weights = value_at(phase_config(config, index), "data.weights")
        if weights is not None and len(weights) != len(paths):
            raise InputError(
                f"data.weights or curriculum.weights has {weights}, but data.path names "
                f"{len(paths)} corpora. Give one weight for each."
            )
    return paths


def shared_tokenizer(paths: list[str]) -> Tokenizer:
    for path in paths:
        read_manifest(files.as_path(path))
    first, *others = (read_tokenizer(files.as_path(path)) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if other != first:
            raise InputError(
                f"data.path: {path} has another tokenizer than {paths[0]}: "
                f"{other.difference_from(first)}. Prepare it with --tokenizer={paths[0]}"
            )
    return first


@dataclasses.dataclass(frozen=True)
class Source:
    """One corpus of a run."""

    path: str
    name: str  # in the metrics
    corpus: Corpus
    windowed: WindowedShards | None  # None if it is held whole

    @classmethod
    def all_of(cls, config: Config, corpora: list[Corpus]) -> list[Self]:
        window, sources = read(CorpusSettings, config).shuffle_tokens, []
        paths = files.comma_separated(value_at(config, "data.path") or "the corpus")
        names = [os.path.basename(os.path.abspath(path)) for path in paths]
        for index, (path, name, corpus) in enumerate(zip(paths, names, corpora, strict=True)):
            windowed = None
            if not isinstance(corpus.stored, Split) and corpus.num_tokens > window:
                windowed = WindowedShards(corpus.stored, window)
            name = name if names.count(name) == 1 else f"{name}_{index}"
            sources.append(cls(path, name, corpus, windowed))
        return sources

    def rows(
        self, rows: RowFormat, keys: Keys, examples_of: Callable[[Split, Keys], Examples]
    ) -> Rows:
        def checked_examples(split: Split, keys: Keys) -> Examples:
            examples = examples_of(split, keys)
            is_sample = self.windowed and any(split is x for x in self.windowed.samples.values())
            if rows.nsp and not is_sample:
                self._check_has_random_pairs(split, examples)
            return examples

        if self.windowed:
            return Windows(self.windowed, rows, keys, checked_examples)
        return checked_examples(self.corpus.train, keys)

    def check_has_pairs(self, rows: RowFormat) -> None:
        """That most of the text is in documents in which a B can follow an A."""
        splits = self.windowed.samples.values() if self.windowed else [self.corpus.train]
        if rows.nsp and not self.windowed:
            self._check_has_random_pairs(self.corpus.train)
        tokens = np.concatenate([split.document_tokens() for split in splits])
        is_lone = np.concatenate([np.diff(split.document_starts) == 1 for split in splits])
        if (lone := tokens[is_lone].sum() / tokens.sum()) > 0.5:
            raise InputError(
                f"data.path: {lone:.0%} of {self.path} is in documents of one sentence, where no B "
                "can follow A. Check the --layout that prepare printed, "
                + (_WITHOUT_NSP if rows.nsp else "or drop objective.sop.")
            )
        if lone > 0.001:
            fate = "serve only as B" if rows.nsp else "are left out"
            log.warning(f"{lone:.1%} of the text is in one-sentence documents, which {fate}.")

    def _check_has_random_pairs(self, split: Split, examples: Examples | None = None) -> None:
        what = f"a window of {self.path} (see data.shuffle_tokens)" if self.windowed else self.path
        if split.num_documents < 2:
            raise InputError(
                f"data.path: {what} has one document to train on, and NSP draws its random B from "
                f"another. Add documents, check the --layout that prepare printed, {_WITHOUT_NSP}"
            )
        if examples and not examples.split_bins:
            raise InputError(
                f"data.path: {what} fills only one row of {examples.shape.seq_length}, "
                f"so all NSP labels would be alike. Add text, {_WITHOUT_NSP}"
            )
