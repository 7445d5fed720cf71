"""The heads other than the paper's three. Importing a file registers its heads."""

from bert_jax.model.heads import (
    replaced_tokens,  # noqa: F401
    tasks,  # noqa: F401
)
