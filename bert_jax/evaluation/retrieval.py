"""A search as a probe, so that a sweep or a pre-training run can score a model's vectors."""

import hashlib
import json
from typing import Any

from bert_jax.config import checked
from bert_jax.config.kinds import LENGTH, PATH, Kind, one_of
from bert_jax.config.registry import register
from bert_jax.config.schema import key
from bert_jax.evaluation.forward import head_logits
from bert_jax.evaluation.probe import Loaded, Probe, required_path
from bert_jax.tasks.scores import Scores
from bert_jax.tasks.supervised.base import Setup, find_task
from bert_jax.tasks.supervised.base.setup import Forward


@register("retrieval")
class RetrievalProbe(Probe):
    path: str | None = key(None, PATH, "A folder in BEIR's layout, or a table of pairs.")
    split: str = key("test", one_of("train", "dev", "test"), "Of that folder.")
    length: int | None = key(None, LENGTH, "Texts are cut to this, or to the model's most.")
    query_prompt: str | None = key(None, Kind("a text", str), "None: the model's own.")
    passage_prompt: str | None = key(None, Kind("a text", str), "None: the model's own.")

    def read(self) -> None:
        task, config = find_task("retrieval"), checked({"task": "retrieval"})
        source = task.layout.find(required_path(self.path, "retrieval"), self.split)
        self._queries = task.read(source, config)

    def fingerprint(self) -> str:
        queries = json.dumps([x[1:] for x in self._queries], default=lambda x: x.fingerprint)
        return hashlib.sha256(queries.encode()).hexdigest()[:16]

    def scores(self, bert: Loaded) -> Scores:
        model = bert.as_saved()
        module = model.module.clone(heads=("embed",))
        length = min(self.length or module.arch.embed_length or model.max_length, model.max_length)
        keys: dict[str, Any] = {"curriculum.seq_lengths": length, "curriculum.fractions": 1}
        keys |= {"data.query_prompt": self.query_prompt, "data.passage_prompt": self.passage_prompt}
        config = checked({"task": "retrieval", "model": model.config.model}, keys)
        forward = Forward(lambda inputs: head_logits(module, model.params, inputs, "embed"))
        task, setup = find_task("retrieval", config), Setup(config, model.tokenizer, model=forward)
        examples = task.checked_examples(self._queries, setup)
        vectors = forward.logits([example.inputs[0] for example in examples])
        return task.scores(self._queries, task.decode(self._queries, examples, vectors, setup))
