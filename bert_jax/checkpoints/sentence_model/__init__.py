"""The files in which sentence-transformers states how a vector, or a pair's score, is made."""

from bert_jax.config.schema import key_names
from bert_jax.model import Architecture

# The `model` keys that those files hold.
KEYS = (
    *(name for name in key_names(Architecture).values() if name.startswith("model.embed_")),
    "model.score_activation",
)
