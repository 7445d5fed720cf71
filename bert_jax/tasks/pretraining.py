"""Pre-training: a masked or a one-directional language model, and next-sentence prediction."""

import functools
import logging
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from bert_jax.config import KEYS, checked, flatten
from bert_jax.curriculum import Phase, check_lengths, phases_of
from bert_jax.data.corpus import Corpus, Split
from bert_jax.data.examples import Batch, Examples, RowShape
from bert_jax.data.randomness import Keys
from bert_jax.errors import InputError
from bert_jax.model import Architecture, Bert
from bert_jax.model.bert import Params
from bert_jax.model.dropout import RowKeys
from bert_jax.tasks.losses import cross_entropy_sums
from bert_jax.tasks.task import DeviceBatch, Evaluator, GlobalBatch, Objective, Scalar, Scores, Sums

log = logging.getLogger(__name__)

_WITHOUT_NSP = "or train without NSP: --config.objective.nsp=False"


class PretrainingObjective:
    frozen: tuple[str, ...] = ()

    def __init__(self, config: ConfigDict, arch: Architecture) -> None:
        check_lengths(config, arch.max_positions)
        _check_switches(config, arch)
        if arch.num_segments < 2:
            raise InputError("model.num_segments is 1, and pre-training needs one for A and for B.")
        self._config = config
        self._terms = ("mlm", "nsp") if config.objective.nsp else ("mlm",)
        # Without NSP nothing would train the pooler, so there is none.
        self.module = Bert(
            arch, heads=("pooler", "mlm", "nsp") if config.objective.nsp else ("mlm",)
        )

    def example_row(self, phase: Phase) -> Batch:
        return RowShape.from_config(self._config, phase.seq_length).empty_batch(1)

    def counts(self, batch: DeviceBatch) -> dict[str, Scalar]:
        return {term: batch[f"{term}_weights"].sum(dtype=jnp.float32) for term in self._terms}

    def sums(self, module: Bert, params: Params, batch: DeviceBatch, keys: RowKeys | None) -> Sums:
        logits = module.apply(
            {"params": params},
            batch["token_ids"],
            batch["segment_ids"],
            batch["mask"],
            position_ids=batch.get("position_ids"),
            cls_positions=batch.get("cls_positions"),
            mlm_positions=batch["mlm_positions"],
            dropout_keys=keys,
        ).logits  # type: ignore[union-attr]
        return {
            term: cross_entropy_sums(
                logits[term], batch[f"{term}_labels"], batch[f"{term}_weights"]
            )
            for term in self._terms
        }

    def flops_per_step(self, phase: Phase) -> float:
        """Of the matrix products, forward and backward. Recomputation is not counted."""
        arch, s = self.module.arch, phase.seq_length
        targets = RowShape.from_config(self._config, s).targets
        head = 2 * targets * arch.hidden_size * (arch.hidden_size + arch.vocab_size)
        return 3.0 * phase.batch_size * (arch.encoder_flops(s) + head)


class Pretraining:
    labels: tuple[str, ...] = ()
    scored_on = "heldout"
    best_by: str | None = None

    def __init__(self, config: ConfigDict, arch: Architecture, corpus: Corpus) -> None:
        if corpus.tokenizer.vocab_size > arch.vocab_size:
            raise InputError(
                f"The corpus has a vocabulary of {corpus.tokenizer.vocab_size}, "
                f"but model.vocab_size is {arch.vocab_size}."
            )
        self.objective: Objective = PretrainingObjective(config, arch)
        self.tokenizer, self.fingerprints = corpus.tokenizer, {"data.path": corpus.fingerprint}
        self._config, self._corpus = config, corpus
        self.asks_for_means = bool(config.eval.batches and corpus.heldout.num_documents)
        if config.objective.nsp:
            _check_nsp_is_possible(corpus.train, config.data.path)
        if not corpus.heldout.num_documents:
            log.warning("The corpus has no held-out documents, so the run will have no scores.")
        self._train = {phase: self._train_examples(phase) for phase in phases_of(config)}
        self._heldout = {phase: self._heldout_examples(phase) for phase in phases_of(config)}

    def batch_sizes(self, phase: Phase) -> list[int]:
        return [phase.batch_size]

    def train_batch(self, phase: Phase, step: int) -> GlobalBatch:
        first = (step - phase.start) * phase.batch_size
        return GlobalBatch(phase.batch_size, lambda rows: self._train[phase].batch(first + rows))

    def heldout_batches(self, phase: Phase) -> Iterator[GlobalBatch]:
        """Rows of no weight fill the last."""
        if (examples := self._heldout[phase]) is None:
            return
        count = min(examples.rows_per_epoch, self._config.eval.batches * phase.batch_size)

        def take(first: int, rows: Int[np.ndarray, " b"]) -> Batch:
            batch = examples.batch(first + rows)
            batch["mlm_weights"][first + rows >= count] = 0
            batch["nsp_weights"][(first + rows >= count) | (examples.split_bins == 0)] = 0
            return batch

        for first in range(0, count, phase.batch_size):
            yield GlobalBatch(phase.batch_size, functools.partial(take, first))

    def evaluate(self, phase: Phase, model: Evaluator) -> Scores:
        """Accuracies are percentages. A score that could not be measured is None."""
        means = model.means(phase, self.heldout_batches(phase))

        def percent(name: str) -> float | None:
            return 100 * means[name] if name in means else None

        loss = means.get("mlm_loss")
        return {
            "mlm_loss": loss,
            "mlm_perplexity": None if loss is None else math.exp(min(loss, 700)),
            "mlm_accuracy": percent("mlm_accuracy"),
            "nsp_loss": means.get("nsp_loss"),
            "nsp_accuracy": percent("nsp_accuracy"),
            "unigram_loss": None if loss is None else self._unigram_loss(phase),
        }

    def _unigram_loss(self, phase: Phase) -> float:
        """On the same targets, of a model that knows only how often each token occurs."""
        counts = self._corpus.token_counts + 1
        batches = (batch.take(np.arange(batch.size)) for batch in self.heldout_batches(phase))
        targets = np.concatenate([b["mlm_labels"][b["mlm_weights"] > 0] for b in batches])
        return float(-np.log(counts[targets] / counts.sum()).mean())

    def _train_examples(self, phase: Phase) -> Examples:
        keys = Keys.from_seed(self._config.seed).fold("phase", phase.index)
        examples = Examples(
            self._corpus.train, self.tokenizer, self._config, phase.seq_length, keys
        )
        if self._config.objective.nsp and not examples.split_bins:
            raise InputError(
                f"data.path: {self._config.data.path} fills only one row of {phase.seq_length}, "
                f"so all NSP labels would be alike. Add text, {_WITHOUT_NSP}"
            )
        epochs = (phase.stop - phase.start) * phase.batch_size / examples.rows_per_epoch
        log.info(
            f"Steps {phase.start + 1:,} to {phase.stop:,}: {phase.batch_size:,} rows of "
            f"{phase.seq_length} each, {epochs:.2f} epochs."
        )
        return examples

    def _heldout_examples(self, phase: Phase) -> Examples | None:
        """The same whatever the seed, so that runs can be compared."""
        split = self._corpus.heldout
        if not split.num_documents:
            return None
        nsp = self._config.objective.nsp and 1 < split.num_documents < split.num_sentences
        config = checked(self._config, {"objective.nsp": nsp})
        keys = Keys.from_seed(0).fold("heldout")
        return Examples(split, self.tokenizer, config, phase.seq_length, keys)


def _check_switches(config: ConfigDict, arch: Architecture) -> None:
    if config.objective.full_sentences and (config.objective.nsp or config.data.pack):
        raise InputError(
            "objective.full_sentences fills a row with one run of text, so it needs "
            "objective.nsp=False and data.pack=False."
        )
    for name, value in flatten(config).items() if arch.direction != "both" else ():
        if name.startswith("masking.") and name != "masking.copies" and value != KEYS[name].default:
            raise InputError(f"{name} has no effect: a {arch.direction} model is not masked.")


def _check_nsp_is_possible(split: Split, path: str) -> None:
    if split.num_documents < 2:
        raise InputError(
            f"data.path: {path} has one document to train on, and NSP draws its random B from "
            f"another. Add documents, check the --layout that prepare printed, {_WITHOUT_NSP}"
        )
    tokens = np.diff(split.sentence_starts[split.document_starts])
    lone = tokens[np.diff(split.document_starts) == 1].sum() / tokens.sum()
    if lone > 0.5:
        raise InputError(
            f"data.path: {lone:.0%} of {path} is in documents of one sentence, where no B can "
            f"follow A. Check the --layout that prepare printed, {_WITHOUT_NSP}"
        )
    if lone > 0.001:
        log.warning(f"{lone:.1%} of the text is in one-sentence documents, which serve only as B.")
