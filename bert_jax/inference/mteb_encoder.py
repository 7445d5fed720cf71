"""A model in the form that the `mteb` library evaluates."""

import hashlib
import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.errors import InputError
from bert_jax.inference.predictor import Predictor
from bert_jax.tasks.retrieval.retriever import Retriever
from bert_jax.tasks.retrieval.search import similarity_matrix
from bert_jax.tasks.retrieval.sides import symmetric_side
from bert_jax.tasks.scores.similarities import similarities


class MtebEncoder:
    """Queries and documents get their own prompts. Any other text gets the model's default."""

    def __init__(
        self, model: SavedModel, query_prompt: str | None, passage_prompt: str | None
    ) -> None:
        if importlib.util.find_spec("mteb") is None:
            raise InputError("This needs mteb. Install it with: pip install 'bert_jax[mteb]'")
        from mteb.models import ModelMeta

        prompts = {"data.query_prompt": query_prompt, "data.passage_prompt": passage_prompt}
        predictor = Predictor("retrieval", [model], prompts)
        task, self._setup = predictor.task, predictor.setup
        assert isinstance(task, Retriever)
        self._sides = dict(zip(("query", "document"), task.sides(self._setup), strict=True))
        self._similarity = model.module.arch.embed_similarity or "cosine"
        # mteb reuses the results that it has stored for a name and a revision.
        arch = sorted(model.module.arch.fixed_by_weights().items())
        identity = repr([model.fingerprint(), arch, model.dtype, self._setup.length, prompts])
        revision = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.mteb_model_meta = ModelMeta.create_empty(
            {"name": "bert_jax/model", "revision": revision}
        )

    def encode(
        self, inputs: Iterable[Mapping[str, Sequence[str]]], *, prompt_type: Any = None, **_: Any
    ) -> Float[np.ndarray, "n h"]:
        side = self._sides[prompt_type.value] if prompt_type else symmetric_side(self._setup)
        texts = [text for batch in inputs for text in batch["text"]]
        return np.stack(self._setup.model.logits(side.inputs(texts)))

    def similarity(self, a: Any, b: Any) -> Any:
        import torch

        matrix = similarity_matrix(*_as_rows(a, b), self._similarity)
        return torch.from_numpy(np.array(matrix))

    def similarity_pairwise(self, a: Any, b: Any) -> Any:
        import torch

        return torch.tensor(similarities(*_as_rows(a, b), self._similarity))


def _as_rows(a: Any, b: Any) -> tuple[Any, Any]:
    return np.atleast_2d(np.asarray(a)), np.atleast_2d(np.asarray(b))
