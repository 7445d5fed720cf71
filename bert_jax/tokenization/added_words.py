"""Adding to a tokenizer: a domain's words as one token each, or a mask."""

import logging
from collections.abc import Sequence

import tokenizers

from bert_jax.errors import InputError
from bert_jax.storage import files
from bert_jax.storage.text import read_lines
from bert_jax.tokenization.pipeline import Pipeline
from bert_jax.tokenization.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def with_words_from(tokenizer: Tokenizer, path: files.Path, encoding: str = "utf-8") -> Tokenizer:
    """Adds the word or phrase on each line of a file, unless it is a single token already."""
    words, known, listed = dict[tuple[int, ...], str](), set(tokenizer.vocab), 0
    for number, line in read_lines(path, encoding):
        if not (word := line.strip()):
            continue
        if "\t" in word:
            raise InputError(f"{path}:{number} has a tab. Give only a word on each line.")
        [pieces], listed = tokenizer.encode_running_text([word]), listed + 1
        if word not in known and (len(pieces) > 1 or pieces == [tokenizer.unk_id]):
            is_unknown = tokenizer.unk_id in pieces  # Then equal pieces do not mean equal words.
            words.setdefault((*pieces, *map(ord, word * is_unknown)), word)
    if not listed:
        raise InputError(f"{path} has no words.")
    log.info("Adding %d of the %d words in %s. The rest have a token.", len(words), listed, path)
    return _with_words(tokenizer, list(words.values())) if words else tokenizer


def with_mask_token(tokenizer: Tokenizer, token: str) -> Tokenizer:
    """Makes one of its tokens the mask, for a tokenizer that has none, such as a decoder's."""
    if not isinstance(tokenizer, Pipeline) or "mask_token" in tokenizer.roles:
        raise InputError(f"--mask_token: {tokenizer} has a mask token already.")
    if token not in tokenizer.vocab or token in tokenizer.roles.values():
        raise InputError(f"--mask_token: {token!r} is not a spare token of {tokenizer}.")
    roles = tokenizer.roles | {"mask_token": token}
    return Pipeline(tokenizer.definition, roles, tokenizer.template.cuts_start)


def added_words(new: Tokenizer, old: Tokenizer) -> list[str] | None:
    """Returns the words that were added to `old` to make `new`, or None if it was not made so."""
    words = new.vocab[old.vocab_size :]
    if not words:
        return [] if new == old else None
    is_longer = isinstance(new, Pipeline) and new.vocab[: old.vocab_size] == old.vocab
    return words if is_longer and new == _with_words(old, words) else None


def _with_words(tokenizer: Tokenizer, words: Sequence[str]) -> Tokenizer:
    """Adds tokens that match only whole words, and include the space before them."""
    tokens = (tokenizers.AddedToken(word, single_word=True, lstrip=True) for word in words)
    return Pipeline.extending(tokenizer, tokens)
