"""The task `ner`, which tags each word at its first piece, with CoNLL-2003's tags or others."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from bert_jax.config.behavior import OLDEST
from bert_jax.config.registry import register
from bert_jax.data.batches import DeviceBatch
from bert_jax.data.inputs import build_input, window_starts
from bert_jax.data.labelled import label_checks
from bert_jax.data.labelled.account import listed
from bert_jax.data.labelled.copies import text_key
from bert_jax.data.labelled.sentences import Sentence, conll_text, read_sentences
from bert_jax.data.labelled.splits import Layout, Source
from bert_jax.data.labelled.tag_tables import open_tagged
from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.tasks.objectives.objective import Scalar
from bert_jax.tasks.scores import Scores, analysis, entities, label_scores
from bert_jax.tasks.supervised.base import Example, Logits, Setup, Supervised
from bert_jax.tasks.supervised.base.reading import checked_strings, missing_label
from bert_jax.tasks.supervised.base.weighting import balancing
from bert_jax.tokenization.words import word_spans

log = logging.getLogger(__name__)

_FILE_NAMES = (
    r"(\w+\.)?{}(\.(txt|tsv|conllu?|iob2?|bio|bmes))?",
    r"[\w-]+-{}\.(conllup?|iob2)",  # as in Universal Dependencies
    r"{}\.(jsonl?|csv)",
)
_MARKS_AN_ENTITY = re.compile(r"^[BI]-|-[BI]$", re.IGNORECASE)


class Entity(NamedTuple):
    type: str
    text: str
    start: int  # in characters of a text, or in words of a list
    end: int


class Tagged(NamedTuple):
    words: tuple[str, ...]
    tags: tuple[str, ...]
    entities: tuple[Entity, ...] = ()


@register("ner")
class Tagging(Supervised[Sentence, Tagged]):
    head = "tagger"
    collection = "conll"
    layout = Layout(_FILE_NAMES, "conll2003")
    best_by = "f1"
    output_name = "predictions.txt"
    takes_weighting = streams = True

    def read_records(self, source: Source, config: ConfigDict, labelled: bool) -> list[Sentence]:
        columns = config.data.label_column, config.data.word_column
        sentences = list(read_sentences(source, *columns, labelled))
        if labelled and (bare := [s for s in sentences if s.tags is None]):
            raise missing_label(bare[0].where)
        if config.data.document_context and sentences and sentences[-1].document is None:
            log.info("%s marks no documents, so each sentence stands alone.", source)
        return sentences

    def stream(self, source: Source, config: ConfigDict, size: int) -> Iterator[list[Sentence]]:
        part: list[Sentence] = []
        columns = config.data.label_column, config.data.word_column
        for sentence in read_sentences(source, *columns, labelled=False):
            if len(part) >= size and (sentence.document or 0) != part[-1].document:
                yield part
                part = []
            part.append(sentence)
        yield from [part] if part else []

    def records_from(self, texts: Sequence[Any], pairs: Sequence[Any] | None) -> list[Sentence]:
        if pairs is not None:
            raise InputError("This model tags single texts, and takes no `pairs`.")
        return [
            Sentence(f"Text {n}", tuple(text[i:j] for i, j in word_spans(text)), text=text)
            if isinstance(text, str)
            else Sentence(f"Text {n}", tuple(checked_strings(text, f"texts[{n}]")))
            for n, text in enumerate(texts)
        ]

    def labels_in(self, records: Sequence[Sentence], config: ConfigDict) -> tuple[str, ...]:
        tags = {tag for record in records for tag in record.tags or ()}
        _refuse_stray_tags([r.where for r in records], [r.tags or () for r in records])
        if not entities.marks_entities(tags):
            return tuple(sorted(tags))
        if config.behavior_version != OLDEST:
            self.check_gold(records, config)
        kinds = sorted({entities.type_of(tag) for tag in tags - {entities.OUTSIDE}})
        if not kinds:
            raise InputError(f"{records[0].where} and all after it have no tag but O.")
        return (entities.OUTSIDE, *(f"{p}-{kind}" if kind else p for kind in kinds for p in "BI"))

    def check_labels(self, records: Sequence[Sentence], labels: Sequence[str]) -> None:
        unknown = {tag for record in records for tag in record.tags or ()} - set(labels)
        if entities.marks_entities(labels):  # In any scheme, as long as the type is known.
            kinds = {entities.type_of(label) for label in labels}
            unknown = {t for t in unknown if t in kinds or entities.type_of(t) not in kinds}
        for record in records if unknown else ():
            for word, tag in zip(record.words, record.tags or (), strict=False):
                if tag in unknown:
                    raise InputError(
                        f"{record.where}: in the sentence that starts here, the tag {tag!r} of "
                        f"{word!r} is not one of the model's: {', '.join(labels[:20])}."
                    )

    def check_gold(self, records: Sequence[Sentence], config: ConfigDict) -> None:
        label_checks.check_spellings(_entity_types(records))

    def label_counts(self, records: Sequence[Sentence]) -> Counter[str]:
        return Counter(tag for record in records for tag in record.tags or ())

    def show_target(self, example: Example, setup: Setup) -> str:
        """Returns the first piece of each word, with its tag."""
        both = zip(example.inputs[0].ids, np.asarray(example.targets), strict=True)
        return listed(f"{setup.tokenizer.vocab[n]} {setup.labels[t - 1]}" for n, t in both if t)

    def copy_keys(self, records: Sequence[Sentence]) -> list[tuple[Hashable, ...]]:
        """A sentence is tied to its copies and, if there are several documents, to its own."""
        keys: list[tuple[Hashable, ...]] = []
        for context in _contexts(records, len({record.document for record in records}) > 1):
            sentences = [text_key(*record.words) for record in context]
            document = hash(tuple(sentences))
            keys += [(sentence, document) for sentence in sentences]
        return keys

    def examples(self, records: Sequence[Sentence], setup: Setup, training: bool) -> list[Example]:
        """A target is a word's tag plus 1 in training, and otherwise just 1."""
        tokenizer, room = setup.tokenizer, setup.length - setup.tokenizer.template.single_size
        words = list({word for record in records for word in record.words})
        pieces = dict(zip(words, tokenizer.encode_running_text(words), strict=True))
        numbers = {label: number for number, label in enumerate(setup.labels, 1)}
        respell = entities.as_iob2 if entities.marks_entities(setup.labels) else tuple
        examples, unknown = [], tokenizer.pad_id if tokenizer.unk_id is None else tokenizer.unk_id
        for context in _contexts(records, setup.inputs.document_context):
            split = [pieces[w] or [unknown] for r in context for w in r.words]
            ids = list(itertools.chain.from_iterable(split))
            firsts = np.cumsum([0, *map(len, split)])[:-1]
            tags = [numbers[t] for r in context for t in respell(r.tags or ())] if training else []
            targets = np.array(tags if training else [1] * len(split), np.int32)
            starts = window_starts(len(ids), room, setup.inputs.window_step)
            owners = _most_central_windows(firsts, starts, room)
            for own in np.split(np.arange(len(firsts)), np.flatnonzero(np.diff(owners)) + 1):
                if len(own):
                    start = starts[owners[own[0]]]
                    window = build_input(tokenizer, ids[start : start + room], None, setup.length)
                    placed = np.zeros(len(window), np.int32)
                    placed[firsts[own] - start + len(tokenizer.template.prefix)] = targets[own]
                    examples.append(Example((window,), targets=placed))
        return examples

    def loss(self, logits: Float[Array, "b s tags"], batch: DeviceBatch) -> Scalar:
        return self.weighting.cross_entropy(logits, batch["targets"] - 1, batch["targets"] > 0)

    def balanced_weights(
        self, examples: Sequence[Example], classes: int
    ) -> Float[np.ndarray, " c"]:
        targets = np.concatenate([np.asarray(example.targets) for example in examples])
        return balancing(targets[targets > 0] - 1, classes)

    def count(self, batch: DeviceBatch) -> Scalar:
        return self.weighting.count(batch["targets"] - 1, batch["targets"] > 0)

    def decode(
        self,
        records: Sequence[Sentence],
        examples: Sequence[Example],
        logits: Sequence[Logits],
        setup: Setup,
    ) -> list[Tagged]:
        in_word_order = (
            setup.labels[number]
            for example, window in zip(examples, logits, strict=True)
            for number in window.argmax(axis=-1)[np.asarray(example.targets) > 0]
        )
        has_entities, results = entities.marks_entities(setup.labels), []
        for record in records:
            tags = tuple(itertools.islice(in_word_order, len(record.words)))
            found = _entities(record, tags) if has_entities else ()
            results.append(Tagged(record.words, tags, found))
        return results

    def scores(self, records: Sequence[Sentence], predictions: Sequence[Tagged]) -> Scores:
        """With plain tags, `f1` is over words, and so the same as `accuracy`."""
        gold, predicted = [r.tags or () for r in records], [p.tags for p in predictions]
        scores: Scores = {}
        for side in (gold, predicted):
            _refuse_stray_tags([r.where for r in records], side)
        if entities.marks_entities({tag for tags in (*gold, *predicted) for tag in tags}):
            scores = entities.entity_scores(gold, predicted)
            gold, predicted = ([entities.as_iob2(t) for t in side] for side in (gold, predicted))
        flat = [[tag for tags in side for tag in tags] for side in (gold, predicted)]
        accuracy = label_scores.class_scores(flat[0], flat[1], ("accuracy",))
        return {"f1": accuracy["accuracy"], **scores, **accuracy}

    def analyse(
        self, records: Sequence[Sentence], predictions: Sequence[Tagged]
    ) -> analysis.Tables:
        """Scores are by entity if the tags mark any. The confusion matrix is always by word."""
        sides = [r.tags or () for r in records], [p.tags for p in predictions]
        gold, predicted = ([tag for tags in side for tag in tags] for side in sides)
        if not entities.marks_entities({*gold, *predicted}):
            return analysis.class_tables(gold, predicted)
        wanted, found = map(entities.chunks_by_sentence, sides)
        sets = (wanted, found, wanted & found)
        counts = label_scores.ClassCounts(*(Counter(chunk.type for _, chunk in x) for x in sets))
        types = ([*map(entities.type_of, side)] for side in (gold, predicted))
        return analysis.class_tables(*types) | analysis.class_score_table(counts)

    def output_texts(
        self, records: Sequence[Sentence], predictions: Sequence[Tagged], first: files.Path
    ) -> list[str]:
        return [conll_text(records, [prediction.tags for prediction in predictions])]

    def continued(self, text: str, path: files.Path) -> str:
        return f"\n{text}"

    def read_predictions(self, source: Source, records: Sequence[Sentence]) -> list[Tagged]:
        columns = open_tagged(source, None).columns
        last = columns[-1] if "1" in columns else None  # A gold tag may stand before it.
        sentences = list(read_sentences(source, last, "1" if last else None))
        for place in (n for n, record in enumerate(records) if not record.words):
            sentences.insert(place, records[place]._replace(tags=()))  # It has no lines.
        for sentence, record in zip(sentences, records, strict=False):
            if sentence.words != record.words or sentence.tags is None:
                raise InputError(f"{sentence.where} does not tag the words of {record.where}.")
        if len(sentences) != len(records):
            raise InputError(f"{source} has {len(sentences):,} sentences, not {len(records):,}.")
        label_checks.check_spellings(_entity_types([*records, *sentences]))
        return [Tagged(sentence.words, sentence.tags or ()) for sentence in sentences]


def _entity_types(records: Sequence[Sentence]) -> Iterator[tuple[str, str]]:
    """Yields the place and the type of each tag that marks an entity."""
    tags = ((record.where, tag) for record in records for tag in set(record.tags or ()))
    return ((where, entities.type_of(tag)) for where, tag in tags if _MARKS_AN_ENTITY.search(tag))


def _contexts(records: Sequence[Sentence], by_document: bool) -> Iterator[list[Sentence]]:
    """Yields the sentences that are read together: a document's, or each one alone."""
    for document, sentences in itertools.groupby(records, lambda record: record.document):
        if by_document and document is not None:
            yield list(sentences)
        else:
            yield from ([sentence] for sentence in sentences)


def _most_central_windows(
    positions: Int[np.ndarray, " words"], starts: range, room: int
) -> Int[np.ndarray, " words"]:
    """Returns, for each position, the number of the window whose middle is nearest to it."""
    nearest = np.round((positions - (room - 1) / 2) / starts.step)
    return nearest.clip(0, len(starts) - 1).astype(int)


def _entities(record: Sentence, tags: Sequence[str]) -> tuple[Entity, ...]:
    chunks = entities.chunks(tags)
    if record.text is None:
        return tuple(Entity(kind, " ".join(record.words[i:j]), i, j) for kind, i, j in chunks)
    words = word_spans(record.text)
    places = ((kind, words[i][0], words[j - 1][1]) for kind, i, j in chunks)
    return tuple(Entity(kind, record.text[start:end], start, end) for kind, start, end in places)


def _refuse_stray_tags(places: Sequence[str], sentences: Sequence[Sequence[str]]) -> None:
    """Refuses a mistyped entity tag, which would make the whole file count as plain tags."""
    tags = {tag for own in sentences for tag in own}
    stray = {tag for tag in tags if not entities.is_entity_tag(tag)}
    if (
        stray
        and entities.OUTSIDE in {tag.upper() for tag in tags}
        and any(_MARKS_AN_ENTITY.search(tag) for tag in tags)
    ):
        where, own = next(x for x in zip(places, sentences, strict=True) if stray & set(x[1]))
        raise InputError(
            f"{where}: the sentence that starts here has the tag {min(stray & set(own))!r}, but "
            "entities are marked with tags like O, B-X and I-X."
        )
