"""One held-out loss that means the same in every run, whatever its masking, NSP or packing."""

from collections.abc import Sequence
from typing import Self

from flax import linen as nn

from bert_jax.config.curriculum import Phase
from bert_jax.data.pretraining.masking import Masking
from bert_jax.data.pretraining.row_format import RowFormat
from bert_jax.tasks.objectives.masked_lm import MaskedLM
from bert_jax.tasks.objectives.pretraining_objective import PretrainingObjective

# The paper's masking on full rows of one segment, which every model can read.
STANDARD_ROWS = RowFormat(Masking(), "both", nsp=False, full_sentences=True)


class StandardMLM(MaskedLM):
    @nn.nowrap
    def in_phase(self, phase: Phase) -> Self:
        return super().in_phase(phase).clone(rows=STANDARD_ROWS)


def standard_mlm_for(
    objective: PretrainingObjective, phases: Sequence[Phase]
) -> StandardMLM | None:
    """Plain MLM with the model that an objective delivers. None if in no phase it fills masks."""
    directions = (objective.in_phase(phase).arch.direction for phase in phases)
    if "mlm" not in objective.heads() or "both" not in directions:
        return None
    return StandardMLM(objective.arch, tokenizer=objective.tokenizer, rows=STANDARD_ROWS)
