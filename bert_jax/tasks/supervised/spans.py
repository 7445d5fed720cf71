"""The tasks SQuAD 1.1 and 2.0, which answer a question with a span of its passage."""

import dataclasses
import itertools
import json
import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.registry import register
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.labelled.copies import group_copies, text_key
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.squad import Question, read_questions
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.text import read_json_document
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, label_scores, span_scores, thresholds
from bert_jax.tasks.supervised import span_windows
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.base.reading import checked_strings, missing_label
from bert_jax.tasks.supervised.span_windows import CANDIDATE, END, START, Answer, best_answer

log = logging.getLogger(__name__)

_SCORE_NAMES = ("exact_match", "f1")
_F1 = _SCORE_NAMES.index("f1")


@register("squad2", version="2.0")
@register("squad1", version="1.1")
@dataclasses.dataclass(eq=False)
class Squad(Supervised[Question, Answer]):
    head = "span"
    collection = "squad"
    best_by = "f1"

    version: str = "1.1"

    def __post_init__(self) -> None:
        version = self.version
        self._may_abstain = version == "2.0"
        names = (f"{{}}-v{version}", "{}", f"{{}}-v{version}.*")
        self.layout = Layout(tuple(rf"{name}\.jsonl?" for name in names), f"v{version}")

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Question]:
        questions = read_questions(source, labelled)
        for question in questions if labelled else ():
            if question.answers is None:
                raise missing_label(question.where)
            if not question.answers and not self._may_abstain:
                raise InputError(f"{question.where} has no answer, which only squad2 allows.")
        return questions

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Question]:
        if pairs is None:
            raise InputError("This model answers questions: give each one's passage in `pairs`.")
        both = zip(checked_strings(texts, "texts"), checked_strings(pairs, "pairs"), strict=True)
        return [Question(f"Text {n}", str(n), *texts) for n, texts in enumerate(both)]

    def label_counts(self, records: Sequence[Question]) -> Counter[str]:
        return Counter("answerable" if record.answers else "unanswerable" for record in records)

    def show_target(self, example: Example, setup: Setup) -> str:
        targets, ids = np.asarray(example.targets), example.inputs[0].ids
        first, last = (int(np.argmax(targets & mark)) for mark in (START, END))
        return " ".join(setup.tokenizer.vocab[n] for n in ids[first : last + 1])

    def copy_keys(self, records: Sequence[Question]) -> list[tuple[Hashable, ...]]:
        """The questions on one passage stay together."""
        return [(text_key(record.context),) for record in records]

    def examples(self, records: Sequence[Question], setup: Setup, training: bool) -> list[Example]:
        windows = (span_windows.windows(n, r, setup, training) for n, r in enumerate(records))
        return list(itertools.chain.from_iterable(windows))

    def loss(self, logits: Float[Array, "b s 2"], batch: DeviceBatch) -> Scalar:
        """Each softmax is over one example's own passage and `[CLS]`."""
        targets, slots = batch["targets"], jnp.arange(batch["weights"].shape[1]) + 1
        is_own = (batch["mask"][:, None] == slots[:, None]) & (targets[:, None] & CANDIDATE > 0)
        totals = jax.nn.logsumexp(jnp.where(is_own[..., None], logits[:, None], -1e30), axis=2)
        is_gold = targets[..., None] & jnp.array([START, END]) > 0
        return ((totals * batch["weights"][..., None]).sum() - (logits * is_gold).sum()) / 2

    def decode(
        self,
        records: Sequence[Question],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Answer]:
        by_record = itertools.groupby(zip(examples, logits, strict=True), lambda w: w[0].record)
        answers = [best_answer(records[index], list(scored), setup) for index, scored in by_record]
        threshold = setup.null_threshold if self._may_abstain else np.inf
        return [_decided(answer, threshold) for answer in answers]

    def scores(self, records: Sequence[Question], predictions: Sequence[Answer]) -> Scores:
        texts = [answer.text for answer in predictions]
        label_scores.warn_if_collapsed([record.answers for record in records], texts)
        each = self._question_scores(records, texts)
        each[[answer is _UNANSWERED for answer in predictions]] = 0
        groups = {"": np.ones(len(records), bool)}
        if self._may_abstain:
            answerable = np.array([bool(record.answers) for record in records])
            groups |= {"answerable_": answerable, "unanswerable_": ~answerable}
        scores: Scores = {
            prefix + name: float(each[group, column].mean()) if group.any() else None
            for prefix, group in groups.items()
            for column, name in enumerate(_SCORE_NAMES)
        }
        if self._may_abstain and predictions[0].null_odds is not None:
            scores |= self._best_reachable(records, predictions)
        return scores

    def dev_scores(self, records: Sequence[Question], predictions: Sequence[Answer]) -> Scores:
        if not self._may_abstain:
            return self.scores(records, predictions)
        null_odds, gains = self._gains(records, predictions)

        def tune(rows: Int[np.ndarray, " rows"] | slice) -> float:
            return thresholds.best_for_null_odds(null_odds[rows], gains[rows, _F1])[0]

        held_out = thresholds.cross_fitted(tune, group_copies(self.copy_keys(records)))
        scores = self.scores(records, [*map(_decided, predictions, held_out)])
        return scores | {"null_threshold": tune(slice(None))}

    def output_names(self, output: files.Path, is_folder: bool, source: Source) -> list[files.Path]:
        first = output if output.suffix == ".json" else output / "predictions.json"
        prefix = "" if first.stem == "predictions" else f"{first.stem}_"
        others = ["nbest_predictions.json", *(["null_odds.json"] if self._may_abstain else [])]
        return [first, *(first.parent / (prefix + name) for name in others)]

    def output_texts(
        self, records: Sequence[Question], predictions: Sequence[Answer], first: files.Path
    ) -> list[str]:
        answers = {record.id: answer for record, answer in zip(records, predictions, strict=True)}
        contents: list[dict[str, Any]] = [
            {key: answer.text for key, answer in answers.items()},
            {key: [span._asdict() for span in answer.n_best] for key, answer in answers.items()},
        ]
        if self._may_abstain:
            contents.append({key: answer.null_odds for key, answer in answers.items()})
        return [json.dumps(content, indent=1) + "\n" for content in contents]

    def read_predictions(self, source: Source, records: Sequence[Question]) -> list[Answer]:
        texts = read_json_document(source.path, source.encoding)
        if not isinstance(texts, dict) or not all(isinstance(t, str) for t in texts.values()):
            raise InputError(f"{source} should map each question's id to its answer's text.")
        missing = [record.id for record in records if record.id not in texts]
        if len(missing) == len(records):
            raise InputError(f"{source} answers none of the questions, such as {missing[0]}.")
        if missing:
            log.warning(f"{source} lacks {len(missing):,} id(s), as {missing[0]}. They score 0.")
        return [Answer(texts[r.id]) if r.id in texts else _UNANSWERED for r in records]

    def _best_reachable(
        self, records: Sequence[Question], answers: Sequence[Answer]
    ) -> dict[str, float]:
        """Returns the official scorer's `best_` scores, whose thresholds are tuned on `records`."""
        null_odds, gains = self._gains(records, answers)
        abstaining, best = self._question_scores(records, [""] * len(records)).mean(axis=0), {}
        for column, name in enumerate(_SCORE_NAMES):
            threshold, gain = thresholds.best_for_null_odds(null_odds, gains[:, column])
            best[f"best_{name}"] = float(abstaining[column]) + gain / len(records)
            best[f"best_{name}_threshold"] = threshold
        return best

    def _gains(
        self, records: Sequence[Question], answers: Sequence[Answer]
    ) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, "n 2"]]:
        """Returns each question's null odds, and what answering it scores over abstaining."""
        answering = self._question_scores(
            records, [_decided(answer, np.inf).text for answer in answers]
        )
        abstaining = self._question_scores(records, [""] * len(records))
        return np.array([answer.null_odds for answer in answers]), answering - abstaining

    def _question_scores(
        self, records: Sequence[Question], texts: Sequence[str]
    ) -> Float[np.ndarray, "n 2"]:
        """Returns the exact match and the F1 of each answer's text."""
        golds = ([gold.text for gold in record.answers or ()] for record in records)
        cases = zip(texts, golds, (record.context for record in records), strict=True)
        return 100 * np.array([span_scores.answer_scores(*x, self._may_abstain) for x in cases])


def _decided(answer: Answer, threshold: float) -> Answer:
    """Returns the answer with its best span, or with none if its null odds exceed the threshold."""
    abstains = (answer.null_odds or 0) > threshold or not answer.n_best
    text, start, end = ("", None, None) if abstains else answer.n_best[0][:3]
    return answer._replace(text=text, start=start, end=end)


# The answer to a question that a file of predictions leaves out. Unlike abstaining, it scores 0.
_UNANSWERED = Answer("")
