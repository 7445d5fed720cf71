"""Logging what a run understood of a task's file, before anything is trained or scored."""

import logging
from collections import Counter
from typing import Any

from bert_jax.data.labelled.account import listed
from bert_jax.data.labelled.splits import Source
from bert_jax.errors import InputError
from bert_jax.tasks.supervised.base.setup import Example, Setup

log = logging.getLogger(__name__)

_MOST_TOKENS, _MOST_INPUTS = 80, 4


def log_account(source: Source, records: int, label_counts: Counter[Any]) -> None:
    """Logs the columns' roles, the rows left out and the labels. It refuses an empty file."""
    lines = source.account.lines()
    if source.more_paths:
        lines.insert(0, f"parts: {listed(part.path.name for part in source.parts)}")
    if label_counts:
        lines.append(f"counts: {listed(f'{x!r} {n:,}' for x, n in label_counts.most_common())}")
    details = "".join(f"\n  {line}" for line in lines)
    if not records:
        raise InputError(f"{source} has no examples.{details}")
    log.info(f"Read {records:,} records from {source}.{details}")


def log_example(example: Example, target: str, setup: Setup) -> None:
    lines = []
    for sequence in example.inputs[:_MOST_INPUTS]:
        tokens = " ".join(setup.tokenizer.vocab[n] for n in sequence.ids[:_MOST_TOKENS])
        lines.append(tokens + " ..." * (len(sequence) > _MOST_TOKENS))
    lines += [f"target: {target}"] if target else []
    log.info("The model sees the first example as:%s", "".join(f"\n  {x}" for x in lines))
