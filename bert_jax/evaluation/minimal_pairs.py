"""Minimal pairs, as in BLiMP: does the model find the acceptable sentence of two the likelier?"""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from bert_jax.config.kinds import COUNT, NAME, PATH, SWITCH
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.data.inputs import build_input
from bert_jax.data.labelled.account import listed
from bert_jax.data.labelled.roles import Roles
from bert_jax.data.labelled.splits import Source
from bert_jax.data.labelled.tables import read_table
from bert_jax.errors import InputError
from bert_jax.evaluation.likelihood import log_likelihoods
from bert_jax.evaluation.probe import Loaded, Probe, require_mlm_head, required_path
from bert_jax.model import Bert
from bert_jax.storage import files
from bert_jax.tasks.scores import Scores
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_GOOD, _BAD = ("sentence_good", "good", "acceptable"), ("sentence_bad", "bad", "unacceptable")
_SUFFIXES = {".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet"}


@register("minimal_pairs")
class MinimalPairs(Probe):
    path: str | None = key(
        None, PATH, "A table of `sentence_good` and `sentence_bad`, or a folder."
    )
    limit: int | None = key(None, COUNT, "Use only this many pairs from the start of each file.")
    by_word: bool = key(False, SWITCH, "Also mask the later pieces of the target's word.")
    encoding: str = key("utf-8", NAME, "Of files without a byte-order mark.")

    def read(self) -> None:
        sources = [
            Source(x, self.encoding) for x in _tables(required_path(self.path, "minimal_pairs"))
        ]
        self._pairs = [pair for x in sources for pair in itertools.islice(_pairs(x), self.limit)]
        if not self._pairs:
            raise InputError(f"{self.path} has no pairs of sentences.")
        lines = dict.fromkeys(
            f"\n  {line}" for source in sources for line in source.account.lines()
        )
        log.info(f"Read {len(self._pairs):,} pairs from {self.path}.{''.join(lines)}")

    def check(self, module: Bert, tokenizer: Tokenizer) -> None:
        require_mlm_head(module, "minimal_pairs")

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self._pairs).encode()).hexdigest()[:16]

    def scores(self, bert: Loaded) -> Scores:
        """A tie counts as wrong. `probability` is that of the right choice, in percent."""
        model = bert.as_saved()
        # Each text is scored once, so that equal texts tie exactly.
        texts = list(dict.fromkeys(itertools.chain(*self._pairs)))
        encoded = model.tokenizer.encode_ids(texts)
        inputs = (build_input(model.tokenizer, ids, None, model.max_length) for ids in encoded)
        whole = {text: x for text, x in zip(texts, inputs, strict=True) if not x.tokens_cut}
        score = dict(
            zip(whole, log_likelihoods(model, [*whole.values()], self.by_word), strict=True)
        )
        margins = np.array(
            [score[a] - score[b] for a, b in self._pairs if a in score and b in score]
        )
        if too_long := len(self._pairs) - len(margins):
            log.warning(f"Left out {too_long:,} pair(s) of over {model.max_length} tokens.")
        if not len(margins):
            return {"accuracy": None, "probability": None, "pairs": 0}
        accuracy, probability = 100 * (margins > 0).mean(), 100 * expit(margins).mean()
        return {"accuracy": accuracy, "probability": probability, "pairs": len(margins)}


def _tables(name: str) -> list[files.Path]:
    if not (path := files.as_input(name)).is_dir():
        return [path]
    entries = [entry for entry in files.list_dir(path) if not entry.name.startswith(".")]
    tables = [entry for entry in entries if _SUFFIXES & {x.lower() for x in entry.suffixes}]
    if others := [entry.name for entry in entries if entry not in tables]:
        log.info(f"Passed over in {path}: {listed(others)}")
    return tables


def _pairs(source: Source) -> Iterator[tuple[str, str]]:
    roles = Roles(read_table(source, [*_GOOD, *_BAD]), source)
    good, bad = roles.take("acceptable", *_GOOD), roles.take("unacceptable", *_BAD)
    if good is None or bad is None:
        raise InputError(
            f"{source} has the columns {', '.join(roles.columns)}, not {_GOOD[0]} and {_BAD[0]}."
        )
    for row in roles.rows(labelled=True):
        pair = row.text(good).strip(), row.text(bad).strip()
        if not all(pair):
            raise InputError(f"{row.where} lacks a sentence.")
        yield pair
