"""The default data source: the prepared corpora that `data.path` names."""

import dataclasses
import functools
import logging
import os

import numpy as np

from bert_jax.config.behavior import OLDEST, WITHOUT_LANES, Behavior
from bert_jax.config.curriculum import phase_config
from bert_jax.config.kinds import COUNT, NATURAL, WEIGHTS
from bert_jax.config.registry import read, register
from bert_jax.config.schema import PRETRAINING, Config, Scope, key, settings, value_at
from bert_jax.data.corpus import Corpus, Split, read_manifest, read_tokenizer
from bert_jax.data.corpus.store import CACHED_SHARDS
from bert_jax.data.pretraining.allowances import OldestShardSample, ShardSample
from bert_jax.data.pretraining.examples import Examples
from bert_jax.data.pretraining.overlap import without_copies
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.data.pretraining.source import DataSource, RowRecipe, Rows
from bert_jax.data.pretraining.windows import MOST_LANES, WindowReader, Windows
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
    shuffle_tokens: int = key(2**26, COUNT, "Tokens that are held and shuffled at a time.")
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


@register("corpus")
class Corpora(DataSource):
    def tokenizer(self) -> Tokenizer:
        paths = corpus_paths(self.config)
        self.fingerprint()  # It says if one is no corpus.
        first, *others = (read_tokenizer(files.as_path(path)) for path in paths)
        for path, other in zip(paths[1:], others, strict=True):
            if other != first:
                raise InputError(
                    f"data.path: {path} has another tokenizer than {paths[0]}: "
                    f"{other.difference_from(first)}. Prepare it with --tokenizer={paths[0]}"
                )
        return first

    def fingerprint(self) -> str:
        manifests = (read_manifest(files.as_path(path)) for path in corpus_paths(self.config))
        return ",".join(manifest["fingerprint"] for manifest in manifests)

    def open(self, rows: RowFormat) -> list["CorpusDataset"]:
        """No document is both trained on and scored, though two corpora may share it.

        Held-out text loses what a corpus in memory trains on. A larger corpus cannot be searched,
        so its windows lose what the others hold out.
        """
        stated, paths = read(CorpusSettings, self.config), corpus_paths(self.config)
        corpora = [Corpus.open(path, stated.cached_shards) for path in paths]
        version, window = read(Behavior, self.config).behavior_version, stated.shuffle_tokens
        is_oldest = version == OLDEST
        lanes = 1 if version in (OLDEST, WITHOUT_LANES) else MOST_LANES
        is_whole = [isinstance(c.stored, Split) or c.num_tokens <= window for c in corpora]
        names, datasets = [os.path.basename(os.path.abspath(path)) for path in paths], []
        for index, (path, name, corpus) in enumerate(zip(paths, names, corpora, strict=True)):
            others = [n for n in range(len(corpora)) if n != index]
            in_memory = (corpora[n].train for n in others if is_whole[n])
            heldout = functools.reduce(without_copies, in_memory, corpus.heldout)
            if shared := corpus.heldout.num_documents - heldout.num_documents:
                log.info(f"{shared:,} held-out documents of {path} are trained on, so not scored.")
            reader = None
            if not (is_whole[index] or isinstance(corpus.stored, Split)):
                sample = (OldestShardSample if is_oldest else ShardSample)(corpus.stored)
                excluded = [] if is_oldest else [corpora[n].heldout for n in others]
                reader = WindowReader(sample, window, excluded, lanes)
            name = name if names.count(name) == 1 else f"{name}_{index}"
            datasets.append(CorpusDataset(path, name, corpus, heldout, reader))
            if rows.has_pair_labels:
                datasets[-1].check_has_pairs(rows)
        return datasets


class CorpusDataset:
    """One corpus of a run. `reader` is None if it is held whole."""

    def __init__(
        self, path: str, name: str, corpus: Corpus, heldout: Split, reader: WindowReader | None
    ) -> None:
        self.path, self.name, self.corpus, self.reader = path, name, corpus, reader
        self.fingerprint, self.num_tokens = corpus.fingerprint, corpus.num_tokens
        self.token_counts: np.ndarray | None = corpus.token_counts
        self._heldout, self.has_heldout = heldout, heldout.num_documents > 0

    def training_rows(self, recipe: RowRecipe, keys: Keys) -> Rows:
        check = self._check_has_random_pairs if recipe.rows.nsp else lambda *_: None
        if self.reader:
            return Windows(
                self.reader, recipe.rows, keys, functools.partial(_examples, recipe), check
            )
        examples = _examples(recipe, self.corpus.train, keys)
        check(self.corpus.train, examples)
        return examples

    def heldout_rows(self, recipe: RowRecipe, keys: Keys) -> Rows:
        """If the text is too little for pairs of both kinds, its rows have no pair labels."""
        split, rows = self._heldout, recipe.rows
        has_pairs = split.num_documents < split.num_sentences
        nsp = rows.nsp and has_pairs and split.num_documents > 1
        rows = dataclasses.replace(rows, nsp=nsp, sop=rows.sop and has_pairs)
        examples = _examples(recipe._replace(rows=rows), split, keys)
        examples.pair_weight = int(rows.sop or examples.split_bins > 0)
        return examples

    def check_has_pairs(self, rows: RowFormat) -> None:
        """Checks that most of the text is in documents in which a B can follow an A."""

        def lone_tokens(split: Split) -> int:
            return split.document_tokens()[np.diff(split.document_starts) == 1].sum()

        if self.reader:
            tokens = self.reader.sample.shards.table["tokens"]
            lone = self.reader.sample.estimate(lone_tokens, tokens).sum() / self.corpus.num_tokens
        else:
            lone = lone_tokens(self.corpus.train) / self.corpus.num_tokens
            if rows.nsp:
                self._check_has_random_pairs(self.corpus.train)
        if lone > 0.5:
            raise InputError(
                f"data.path: {lone:.0%} of {self.path} is in documents of one sentence, where no B "
                "can follow A. Check the --layout that prepare printed, "
                + (_WITHOUT_NSP if rows.nsp else "or drop objective.sop.")
            )
        if lone > 0.001:
            fate = "serve only as B" if rows.nsp else "are left out"
            log.warning(f"{lone:.1%} of the text is in one-sentence documents, which {fate}.")

    def _check_has_random_pairs(self, split: Split, examples: Examples | None = None) -> None:
        what = f"a window of {self.path} (see data.shuffle_tokens)" if self.reader else self.path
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


def _examples(recipe: RowRecipe, split: Split, keys: Keys) -> Examples:
    return Examples(split, recipe.tokenizer, recipe.rows, recipe.seq_length, keys, recipe.mask)
