"""Split and tokenize raw documents into a corpus. The same command again resumes.

bert-jax prepare --input=wiki/,books/ --output=corpora/mine --train_tokenizer=wordpiece
"""

import dataclasses
import functools
import os
import re
from typing import TYPE_CHECKING, Any

from absl import flags

from bert_jax.errors import InputError

if TYPE_CHECKING:
    from bert_jax.data.prepare.vocabulary import NewVocabulary
    from bert_jax.storage import files
    from bert_jax.tokenization import Tokenizer


def define(values: flags.FlagValues) -> None:
    string = functools.partial(flags.DEFINE_string, flag_values=values)
    switch = functools.partial(flags.DEFINE_bool, flag_values=values)
    count = functools.partial(flags.DEFINE_integer, lower_bound=1, flag_values=values)
    flags.DEFINE_multi_string(
        "input", None, "Files, folders, globs or tfds:NAME, comma-separated.", values, required=True
    )
    flags.DEFINE_multi_string("heldout", [], "Your own held-out text, named like --input.", values)
    string("output", None, "A new folder for the corpus, local or gs://.", required=True)
    string("tokenizer", None, "A model, corpus, vocab.txt, tokenizer.json or SentencePiece model.")
    string("train_tokenizer", None, "Train a new tokenizer: wordpiece, sentencepiece or bpe.")
    string("add_tokens", None, "A file of words, one on each line, to add to --tokenizer.")
    string("mask_token", None, "A spare token to mask with, if --tokenizer has no mask.")
    count("vocab_size", None, "Size of a new vocabulary. Default: 30522.")
    count("vocab_sample_mb", None, "The most text that a new vocabulary learns from. Default: 32.")
    switch("lowercase", None, "On for a new vocabulary; for a vocab.txt, read from its tokens.")
    switch("strip_accents", None, "Off for a new vocabulary; for a vocab.txt, as --lowercase.")
    string(
        "layout",
        None,
        "sentences, paragraphs, lines, prose, wikiextractor, jsonl, json or csv; else detected.",
    )
    string("document_start", None, "A regular expression for the first line of each document.")
    switch("dedupe", False, "Keep only the first of documents that have the same tokens.")
    switch("all_splits", False, "Also take the records whose `split` field says dev or test.")
    switch("allow_missing_parts", False, "Read a numbered set of files although it has gaps.")
    string("encoding", "utf-8", "The encoding of files without a byte-order mark.")
    string("language", "en", "The code of the language whose rules split sentences.")
    string("text_field", "text", "The field or column that holds the text.")
    string("tfds_split", "train", "The split to read from a set of TFDS or of `datasets`.")
    flags.DEFINE_float(
        "heldout_fraction", 0.02, "Fraction of the tokens kept for evaluation.", 0, 0.5, values
    )
    count("workers", None, "Processes that tokenize. One for each core if not given.")
    string("part", None, "I/N: do only part I of N, from 0. A last run without it merges them.")


def run(values: flags.FlagValues, arguments: list[str]) -> dict[str, Any]:
    from bert_jax.data.prepare import prepare
    from bert_jax.data.prepare.sources import ReadOptions
    from bert_jax.storage.files import comma_separated

    if values.heldout and values["heldout_fraction"].present:
        raise InputError("--heldout_fraction has no effect with --heldout.")
    inputs, heldout = (
        [name for text in getattr(values, flag) for name in comma_separated(text)]
        for flag in ("input", "heldout")
    )
    options = {field.name: getattr(values, field.name) for field in dataclasses.fields(ReadOptions)}
    part = _part(values.part)
    has_hosts = os.environ.get("BERT_JAX_COORDINATOR", "") not in ("", "none")
    return prepare(
        inputs,
        values.output,
        _tokenizer(values),
        ReadOptions(**options),
        heldout_fraction=values.heldout_fraction,
        heldout=heldout,
        dedupe=values.dedupe,
        allow_missing_parts=values.allow_missing_parts,
        workers=values.workers,
        part=part,
        ask_hosts=_ask_hosts if has_hosts and part is None else None,
    )


def _ask_hosts(job: str, folder: "files.Path") -> tuple[int, int]:
    from bert_jax.parallel import hosts
    from bert_jax.training.preflight import check_workdir

    with hosts.joined_briefly() as part:
        if len(set(hosts.exchange(job))) > 1:
            raise InputError(
                "The hosts see other flags or files. They must share --input: copies of it have "
                "other paths or times."
            )
        check_workdir(folder, "--output")
    return part


def _tokenizer(values: flags.FlagValues) -> "Tokenizer | NewVocabulary":
    if (values.tokenizer is None) == (values.train_tokenizer is None):
        raise InputError(
            "Give either --tokenizer=SOURCE or --train_tokenizer=wordpiece|sentencepiece|bpe."
        )
    if values.tokenizer is not None:
        from bert_jax.checkpoints.sources import open_tokenizer
        from bert_jax.storage.files import as_path
        from bert_jax.tokenization.added_words import with_mask_token, with_words_from

        if values.vocab_size or values.vocab_sample_mb:
            raise InputError("--vocab_size and --vocab_sample_mb go with --train_tokenizer.")
        tokenizer = open_tokenizer(values.tokenizer, values.lowercase, values.strip_accents)
        if values.mask_token is not None:
            tokenizer = with_mask_token(tokenizer, values.mask_token)
        if values.add_tokens is None:
            return tokenizer
        return with_words_from(tokenizer, as_path(values.add_tokens), values.encoding)
    if values.add_tokens is not None or values.mask_token is not None:
        raise InputError("--add_tokens or --mask_token goes with --tokenizer.")

    from bert_jax.data.prepare.vocabulary import NewVocabulary

    stated = {name: values[name].value for name in ("vocab_size", "lowercase", "strip_accents")}
    stated["sample_chars"] = values.vocab_sample_mb and values.vocab_sample_mb * 10**6
    return NewVocabulary(
        values.train_tokenizer, **{k: v for k, v in stated.items() if v is not None}
    )


def _part(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--part must be I/N with I from 0 to N - 1, not {text!r}.")
    return int(match[1]), int(match[2])
