"""What a held-out score is measured on. Scores that differ in this cannot be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from bert_jax.config.curriculum import begun_phases, phase_config
from bert_jax.config.schema import flatten

_OWN_MLM_SCORES = ("mlm_loss", "mlm_accuracy", "mlm_perplexity")  # not those of the probe `mlm`
# With masking.*, these make the rows and the targets of an objective's own scores.
_ROW_KEYS = (
    *("objective.name", "objective.nsp", "objective.sop", "objective.full_sentences"),
    *("data.short_rate", "data.pack", "data.max_examples_per_row"),
)


def heldout_conditions(config: ConfigDict, score: str, step: int, text: Any) -> dict[str, Any]:
    """The conditions of a pre-training run's score at a step. `text` identifies the run's data."""
    phase = max(len(begun_phases(config, step)) - 1, 0)
    values = flatten(phase_config(config, phase))
    length = config.curriculum.seq_lengths[phase]
    for probe in values["eval.probes"] or ():
        if score.startswith(f"{probe}_") and score not in _OWN_MLM_SCORES:
            own = {n: x for n, x in values.items() if n.startswith(f"eval.{probe}.")}
            if probe == "mlm":
                own["eval.mlm.length"] = own["eval.mlm.length"] or length
                own["eval.mlm.tokens"] = own["eval.mlm.tokens"] or values["eval.standard_tokens"]
            return own
    conditions = {"the held-out text or its vocabulary": text, "the row length": length}
    if score.endswith("standard_mlm_loss"):
        return conditions | {"eval.standard_tokens": values["eval.standard_tokens"]}
    conditions["model.direction"] = values["model.direction"] or "both"
    conditions["the number of held-out rows"] = values["eval.batches"] * values["train.batch_size"]
    return conditions | {
        n: x for n, x in values.items() if n in _ROW_KEYS or n.startswith("masking.")
    }


def differing(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the names whose values are not the same in all records."""
    names = dict.fromkeys(name for record in records for name in record)
    return [n for n in names if any(record.get(n) != records[0].get(n) for record in records)]
