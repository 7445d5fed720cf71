"""Learning from a finished model, which `objective.teacher` names."""

from bert_jax.training.distillation import objectives, role  # noqa: F401  (They register.)
