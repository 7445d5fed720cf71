"""The standard MLM loss of any model on a corpus's held-out documents."""

import numpy as np
from jaxtyping import Int

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.kinds import COUNT, LENGTH, PATH
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.corpus import Corpus
from bert_jax.data.inputs import Input
from bert_jax.data.pretraining.examples import Examples
from bert_jax.errors import InputError
from bert_jax.evaluation.likelihood import Query, summed_log_probabilities
from bert_jax.evaluation.probe import Loaded, Probe, require_mlm_head, required_path
from bert_jax.model import Bert
from bert_jax.tasks.heldout_scores import HELDOUT_KEYS, HeldoutSettings
from bert_jax.tasks.objectives.standard_mlm import STANDARD_ROWS, StandardMLM
from bert_jax.tasks.scores import Scores
from bert_jax.tokenization import Tokenizer

_USUAL_LENGTH = 128


@register("mlm")
class HeldoutMLM(Probe):
    """It uses the rows and masks of a run's own `standard_mlm_loss`."""

    path: str | None = key(None, PATH, "A corpus that was prepared with the model's tokenizer.")
    length: int | None = key(
        None, LENGTH, "Of the rows. None: as in the model's pre-training, or else 128."
    )
    tokens: int | None = key(
        None, COUNT, "The most held-out tokens. None: the model's `eval.standard_tokens`."
    )

    def read(self) -> None:
        self._corpus = Corpus.open(required_path(self.path, "mlm"))
        if not self._corpus.heldout.num_documents:
            raise InputError(f"{self.path} has no held-out documents, and only those are scored.")

    def check(self, module: Bert, tokenizer: Tokenizer) -> None:
        require_mlm_head(module, "mlm")
        if module.arch.direction != "both":
            raise InputError(f"mlm fills masks, but the model reads {module.arch.direction}.")
        if self._corpus.tokenizer != tokenizer:
            raise InputError(
                f"{self.path} was prepared with another tokenizer than the model's: "
                f"{self._corpus.tokenizer.difference_from(tokenizer)}. Prepare it again, with the "
                "model as --tokenizer."
            )

    def fingerprint(self) -> str:
        return self._corpus.fingerprint

    def scores(self, bert: Loaded) -> Scores:
        model = bert.as_saved()
        if model.module.arch.direction != "both":  # in an early phase of a run
            return {"standard_mlm_loss": None}
        if (length := self.length or _own_length(model)) > model.max_length:
            raise InputError(
                f"eval.mlm.length is {length}, but the model takes {model.max_length}."
            )
        objective = StandardMLM(model.module.arch, tokenizer=model.tokenizer, rows=STANDARD_ROWS)
        heldout = self._corpus.heldout
        rows = Examples(
            heldout, model.tokenizer, STANDARD_ROWS, length, HELDOUT_KEYS, objective.mask
        )
        tokens = self.tokens or model.config.eval.standard_tokens or HeldoutSettings.standard_tokens
        batch = rows.batch(np.arange(min(rows.rows_per_epoch, -(-tokens // length))))
        queries = [_query(batch, row) for row in range(len(batch["mask"]))]
        targets = sum(len(query.tokens) for query in queries)
        [total] = summed_log_probabilities(model, queries, texts=1)
        return {"standard_mlm_loss": -total / targets, "targets": targets, "length": length}


def _own_length(model: SavedModel) -> int:
    if model.phase is None:
        return min(_USUAL_LENGTH, model.max_length)
    return model.config.curriculum.seq_lengths[model.phase]


def _query(batch: dict[str, Int[np.ndarray, "b ..."]], row: int) -> Query:
    ids, is_target = batch["token_ids"][row][batch["mask"][row] > 0], batch["mlm_weights"][row] > 0
    positions, labels = (batch[name][row][is_target] for name in ("mlm_positions", "mlm_labels"))
    return Query(0, Input(ids, b_start=len(ids)), positions, labels)
