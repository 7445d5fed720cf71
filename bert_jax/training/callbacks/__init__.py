"""What happens between training steps. `base.py` has the interface, and each job has a file."""

from bert_jax.training.callbacks.base import Callback, Run
from bert_jax.training.callbacks.users import callback_name, callbacks_of

__all__ = ["Callback", "Run", "callback_name", "callbacks_of"]
