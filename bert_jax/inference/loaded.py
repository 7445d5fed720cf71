"""The loaded model, which `bert_jax.load` returns."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import tqdm
from jaxtyping import Bool, Float, Int

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.writer import save_model
from bert_jax.data.prompts import Prompt
from bert_jax.errors import InputError
from bert_jax.evaluation import likelihood
from bert_jax.evaluation.forward import Wanted, head_logits, run_model
from bert_jax.inference import probing
from bert_jax.inference.features import sentence_vectors, sentence_width
from bert_jax.inference.inputs import InputBuilder, TextInput, layer_numbers
from bert_jax.inference.mteb_encoder import MtebEncoder
from bert_jax.inference.predictor import predict_texts
from bert_jax.inference.task_files import RECORDS_AT_ONCE, TaskData, evaluate_loaded
from bert_jax.model.weights import Params
from bert_jax.storage import files
from bert_jax.tokenization.tokenizer import paired

Texts = str | Iterable[str]


@dataclasses.dataclass(frozen=True, repr=False)
class Encoded:
    """The result of `encode`. Arrays are in input order, and padded with 0 to the longest input."""

    sequence: Float[np.ndarray, "b s h"]  # the last layer
    pooled: Float[np.ndarray, "b h"] | None  # None if the model has no pooler
    mask: Bool[np.ndarray, "b s"]
    ids: Int[np.ndarray, "b s"]
    segments: Int[np.ndarray, "b s"]
    tokens: list[list[str]]  # with [CLS] and [SEP], without padding
    offsets: list[list[tuple[int, int]]]  # into the text or, for its pair's tokens, into that
    layers: dict[int, Float[np.ndarray, "b s h"]]  # by the numbers that were asked for
    attentions: Float[np.ndarray, "layers b n s t"] | None  # [0] is the first layer's

    def __repr__(self) -> str:
        attentions = None if self.attentions is None else self.attentions.shape
        return f"Encoded(sequence={self.sequence.shape}, layers={list(self.layers)}, {attentions=})"


class Prediction(NamedTuple):
    token: str
    id: int
    probability: float


class LoadedBert:
    """A trained model, for use on raw text.

    Attributes:
      config: the ConfigDict of its run. For released weights, only `model` says anything.
      module: the Flax module, as in `bert.module.apply({"params": bert.params}, token_ids)`.
      params: the weights, as nested dicts of arrays.
      tokenizer: its tokenizer.
      labels: the names of a classifier's or tagger's outputs.
      max_length: the most tokens in an input.
      step, steps: which checkpoint this is, and all that its run has.
    """

    def __init__(self, saved: SavedModel) -> None:
        self.source, self.config, self.tokenizer = saved.source, saved.config, saved.tokenizer
        self.module, self.params = saved.module, jax.device_put(saved.params)
        self.labels, self.step, self.steps = list(saved.labels), saved.step, list(saved.steps)
        self.max_length = saved.max_length
        self._saved = dataclasses.replace(saved, params=self.params)

    def __repr__(self) -> str:
        arch, size = self.module.arch, sum(weight.size for weight in jax.tree.leaves(self.params))
        lines = [
            f"BERT from {self.source}",
            f"L={arch.num_layers}, H={arch.hidden_size}, A={arch.num_heads}, {size:,} parameters",
            f"tokenizer: {self.tokenizer}",
            f"heads: {', '.join(self.module.heads) or 'none'}",
            f"labels: {', '.join(self.labels)}" if self.labels else "",
            f"step {self.step} of {self.steps}" if self.steps else "",
        ]
        return "\n  ".join(filter(None, lines))

    def encode(
        self,
        texts: Texts,
        pairs: Texts | None = None,
        layers: Iterable[int] | int | Literal["all"] | None = None,
        attentions: bool = False,
        *,
        truncate: bool = False,
    ) -> Encoded:
        """Returns the vectors of each text, or of each text and its pair.

        Args:
          texts: one text or many.
          pairs: the B that goes with each text.
          layers: more layers to return. 0 is the embeddings, and -1 the last.
          attentions: whether to return the attention probabilities.
          truncate: whether to cut overlong input, which is otherwise an error.
        """
        read, arch = self._inputs(texts, pairs, truncate), self.module.arch
        inputs, count = [text.input for text in read], len(read)
        chosen = layer_numbers(arch, layers)
        length = max((len(sequence.ids) for sequence in inputs), default=0)

        def zeros(*shape: int) -> np.ndarray:
            return np.zeros(shape, np.float32)

        vectors = {layer: zeros(count, length, arch.hidden_size) for layer in (-1, *chosen)}
        pooled = zeros(count, arch.hidden_size) if "pooler" in self.module.heads else None
        weights = (
            zeros(arch.num_layers, count, arch.num_heads, length, length) if attentions else None
        )
        ids = np.full((count, length), self.tokenizer.pad_id, np.int32)
        segments, mask = np.zeros_like(ids), np.zeros(ids.shape, bool)
        wanted = Wanted(tuple(vectors), attentions, pooled=True)
        for index, result in run_model(self.module, self.params, inputs, wanted):
            real = slice(len(inputs[index].ids))
            ids[index, real], segments[index, real] = inputs[index].ids, inputs[index].segments
            mask[index, real] = True
            for layer, array in vectors.items():
                array[index, real] = result.layers[layer]
            if pooled is not None:
                pooled[index] = result.pooled
            if weights is not None:
                weights[:, index, :, real, real] = result.attentions
        return Encoded(
            sequence=vectors[-1],
            pooled=pooled,
            mask=mask,
            ids=ids,
            segments=segments,
            tokens=[[self.tokenizer.vocab[index] for index in sequence.ids] for sequence in inputs],
            offsets=[text.offsets for text in read],
            layers={layer: vectors[layer] for layer in chosen},
            attentions=weights,
        )

    def embed(
        self,
        texts: Texts,
        prompt: str | None = None,
        prompt_name: str | None = None,
        *,
        truncate: bool = False,
    ) -> Float[np.ndarray, "n width"]:
        """Returns a vector for each text, made as the model states, or else its tokens' mean.

        Args:
          texts: one text or many.
          prompt: a text to put before each. By default the model's own, if it names a default.
          prompt_name: which of the model's prompts to put there.
          truncate: whether to cut overlong texts. A model that states its length always does.
        """
        arch, given = self.module.arch, [text for text, _ in paired(texts, None)]
        chosen = Prompt.of(arch, self.tokenizer, prompt, prompt_name)
        builder = InputBuilder(self._saved, truncate, True, prompt_name)
        model = self.as_saved()
        vectors = np.zeros((len(given), sentence_width(model)), np.float32)
        for first in tqdm.trange(0, len(given), RECORDS_AT_ONCE, disable=None, delay=5):
            part = slice(first, first + RECORDS_AT_ONCE)
            encoded = self.tokenizer.encode_ids([chosen.text + text for text in given[part]])
            inputs = (builder.from_ids(x, None, f"Text {n}") for n, x in enumerate(encoded, first))
            vectors[part] = sentence_vectors(model, [*map(chosen.mark, inputs)])
        builder.log_warnings()
        return vectors

    def fill_mask(self, text: str, top_k: int = 5) -> list[list[Prediction]]:
        """Returns the likeliest tokens for each `[MASK]`, or the model's own mask token."""
        self._require("mlm", "fill masks")
        if (direction := self.module.arch.direction) != "both":
            raise InputError(f"{self.source} reads {direction}, and has never seen a [MASK].")
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        builder = InputBuilder(self._saved, truncate=False)
        sequence = builder.from_ids(self.tokenizer.encode_with_masks(text).ids, None, "The text")
        builder.log_warnings()
        is_mask = sequence.ids == self.tokenizer.mask_id
        if not is_mask.any():
            raise InputError("The text has no [MASK] to fill.")
        [(_, result)] = run_model(self.module, self.params, [sequence], Wanted(layers=(-1,)))
        model = self.as_saved()
        vectors = result.layers[-1][likelihood.predictors(model, np.flatnonzero(is_mask))]
        rows = likelihood.log_probabilities(model, vectors)
        vocab = self.tokenizer.vocab
        return [
            [Prediction(vocab[i], int(i), float(row[i])) for i in np.argsort(-row)[:top_k]]
            for row in (np.exp(row[: len(vocab)]) for row in rows)
        ]

    def score(
        self, texts: Texts, *, by_word: bool = False, truncate: bool = False
    ) -> Float[np.ndarray, " n"]:
        """Returns each text's pseudo-log-likelihood in nats, by masking every token in turn.

        `by_word` also masks the later pieces of the token's word. A one-directional model gives
        the log-likelihood, in one pass.
        """
        self._require("mlm", "score texts")
        inputs = [text.input for text in self._inputs(texts, None, truncate)]
        return likelihood.log_likelihoods(self.as_saved(), inputs, by_word)

    def next_sentence_probability(
        self, texts: Texts, pairs: Texts, *, truncate: bool = False
    ) -> float | Float[np.ndarray, " b"]:
        """Returns the probability that each pair follows its text. One text gives one number."""
        self._require("nsp", "tell whether B follows A")
        inputs = [text.input for text in self._inputs(texts, pairs, truncate)]
        logits = np.reshape(head_logits(self.module, self.params, inputs, "nsp"), (-1, 2))
        follows = np.asarray(jax.nn.softmax(logits))[:, 0]
        return float(follows[0]) if isinstance(texts, str) else follows

    def predict(self, texts: str | Iterable[Any], pairs: Any = None) -> Any:
        """Returns a fine-tuned model's prediction for one text, or a list of them for many.

        head        texts                       pairs                result
        classifier  texts                       their B, if any      Label, Labels or a number
        choice      beginnings                  a list of endings    Label: the ending's index
        span        questions                   their passages       Answer
        reranker    queries                     a list of passages   a logit for each
        embed       texts                       their B              their similarity
        tagger      texts, or lists of words                         Tagged
        """
        model = self.as_saved()
        if isinstance(texts, str):
            return predict_texts(model, [texts], None if pairs is None else [pairs])[0]
        pairs = [pairs] if isinstance(pairs, str) else pairs
        return predict_texts(model, list(texts), None if pairs is None else list(pairs))

    def evaluate(
        self,
        task: str,
        data: files.PathLike,
        split: str | None = None,
        overrides: Mapping[str, Any] = {},
    ) -> dict[str, Any]:
        """Returns the scores that `bert-jax evaluate` prints.

        Args:
          task: its name, such as "mrpc", or a probe's, such as "mlm" or "minimal_pairs".
          data: a file, the task's folder, a corpus, or tfds:NAME.
          split: of a folder or a TFDS set. By default dev, or test for "retrieval" and "rerank".
          overrides: of the keys by which the data is read, as in {"data.encoding": "cp1252"}.
        """
        named = TaskData(task, os.fspath(data), split, overrides)
        if probing.is_probe(task):
            return probing.probe_scores(probing.read_probe(named), self)
        return evaluate_loaded(named, self.as_saved())

    def probe(
        self, task: str, folder: files.PathLike, overrides: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        """Fits a linear layer to the frozen features of a task's training set, and scores dev.

        `overrides` are keys for the data, as in {"data.train_limit": 2500}.
        """
        return probing.read_linear_probe(task, os.fspath(folder), overrides).scores(self.as_saved())

    def for_mteb(self, query_prompt: str | None = None, passage_prompt: str | None = None) -> Any:
        """Returns the model as `mteb.evaluate` takes it. The prompts are by default its own."""
        return MtebEncoder(self.as_saved(), query_prompt, passage_prompt)

    def replace(self, *, params: Params) -> "LoadedBert":
        """Returns a new model with these weights, which are checked. Heads may be left out."""
        floats = jax.tree.map(lambda weight: np.array(weight, np.float32), params)
        return LoadedBert(dataclasses.replace(self._saved, params=floats))

    def save(self, path: files.PathLike) -> None:
        """Writes a checkpoint that `load`, `init_from` and `export` take, into a new folder."""
        save_model(self.as_saved(), files.as_path(path))

    def as_saved(self) -> SavedModel:
        """Returns the model with `params` as they are now, since users may edit them in place."""
        return dataclasses.replace(self._saved, params=self.params)

    def _inputs(self, texts: Texts, pairs: Texts | None, truncate: bool) -> list[TextInput]:
        builder = InputBuilder(self._saved, truncate)
        inputs = [
            builder.from_text(text, pair, f"Text {index}")
            for index, (text, pair) in enumerate(paired(texts, pairs))
        ]
        builder.log_warnings()
        return inputs

    def _require(self, head: str, action: str) -> None:
        if head not in self.module.heads:
            raise InputError(f"{self.source} has no {head.upper()} head, so it cannot {action}.")
