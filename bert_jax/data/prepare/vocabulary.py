"""Training a tokenizer on an even sample of the input."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence

from bert_jax.data.prepare.sources import ReadOptions, Source, Tally
from bert_jax.errors import InputError
from bert_jax.storage.text import without_surrogates
from bert_jax.tokenization import KINDS, Tokenizer

log = logging.getLogger(__name__)

MIN_VOCAB_SIZE = 32
_MAX_READ_FACTOR = 32  # If the input is this many times the sample, only some files are read.


@dataclasses.dataclass(frozen=True)
class NewVocabulary:
    kind: str
    vocab_size: int = 30_522
    lowercase: bool = True
    strip_accents: bool = False
    sample_chars: int = 32_000_000

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(
                f"--train_tokenizer must be one of {', '.join(KINDS)}, not {self.kind!r}."
            )
        if self.vocab_size < MIN_VOCAB_SIZE:
            raise InputError(f"--vocab_size must be at least {MIN_VOCAB_SIZE}.")

    def train(self, sources: Sequence[Source], options: ReadOptions) -> Tokenizer:
        log.info("Training a %s vocabulary.", self.kind)
        size = sum(source.size for source in sources)
        sources = sources[:: max(1, size // (_MAX_READ_FACTOR * self.sample_chars))]
        passages = (p for source in sources for p in source.read(options, Tally()))
        texts = (without_surrogates(passage.text) for passage in passages if passage.text)
        if not (sample := _even_sample(texts, self.sample_chars)):
            raise InputError("--input holds no text.")
        kind = KINDS[self.kind]
        tokenizer = kind.train(sample, self.vocab_size, self.lowercase, self.strip_accents)
        if tokenizer.vocab_size < self.vocab_size:
            log.warning(
                "The text gives only %d of %d tokens.", tokenizer.vocab_size, self.vocab_size
            )
        return tokenizer


def _even_sample(texts: Iterable[str], budget: int) -> list[str]:
    """Returns every n-th text. It doubles n whenever the sample outgrows the budget."""
    sample: list[str] = []
    stride, size = 1, 0
    for index, text in enumerate(texts):
        if index % stride == 0:
            sample.append(text)
            size += len(text)
            if size > budget and len(sample) > 1:
                sample, stride = sample[::2], stride * 2
                size = sum(map(len, sample))
    return sample
