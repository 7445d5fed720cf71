"""The two sides of a search, queries and passages. Each has its own prompt and length."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from bert_jax.config import checked
from bert_jax.config.kinds import LENGTH, Kind
from bert_jax.config.schema import key
from bert_jax.data.inputs import Input, build_input
from bert_jax.data.prompts import PASSAGE_PROMPTS, QUERY_PROMPT, Prompt, search_prompts
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tasks.supervised.base import Setup
from bert_jax.tokenization import Tokenizer

_TEXT = Kind("a text", str)
_TEXTS_AT_ONCE = 1_024  # A tokenizer's own result is far larger than the input that is kept.


class Side(NamedTuple):
    tokenizer: Tokenizer
    prompt: Prompt
    length: int

    def inputs(self, texts: Sequence[str]) -> list[Input]:
        inputs = []
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            part = [self.prompt.text + text for text in texts[first : first + _TEXTS_AT_ONCE]]
            for ids in self.tokenizer.encode_ids(part):
                inputs.append(self.prompt.mark(build_input(self.tokenizer, ids, None, self.length)))
        return inputs


@dataclasses.dataclass(eq=False, kw_only=True)
class SideKeys:
    query_prompt: str | None = key(
        None, _TEXT, "Put before each query. None: the model's own.", section="data"
    )
    passage_prompt: str | None = key(
        None, _TEXT, "Put before each passage. None: the model's own.", section="data"
    )
    query_length: int | None = key(
        None, LENGTH, "Queries are cut to this. None: the model's, or as passages.", section="data"
    )

    def model_keys(self, config: ConfigDict) -> dict[str, Any]:
        """Returns the keys by which a model keeps these settings."""
        longest, stated = config.curriculum.seq_lengths[0], (self.query_prompt, self.passage_prompt)
        if (self.query_length or 0) > longest:
            raise InputError(
                f"data.query_length is {self.query_length}, and may be at most "
                f"curriculum.seq_lengths, which is {longest}."
            )
        length = self.query_length or config.model.embed_query_length
        keys: dict[str, Any] = {"model.embed_query_length": length and min(length, longest)}
        if stated == (None, None) and not length:
            return keys
        usual = search_prompts(Architecture.from_config(config.model))
        query, passage = (own if x is None else x for x, own in zip(stated, usual, strict=True))
        prompts = dict(config.model.embed_prompts or ())
        names = [PASSAGE_PROMPTS[0], *(name for name in PASSAGE_PROMPTS if name in prompts)]
        prompts |= {QUERY_PROMPT: query} | dict.fromkeys(names, passage)
        return keys | {"model.embed_prompts": tuple(prompts.items())}

    def sides(self, setup: Setup) -> tuple[Side, Side]:
        """Returns the side of the queries, and that of the passages."""
        arch = Architecture.from_config(checked(setup.config, self.model_keys(setup.config)).model)
        query, passage = (Prompt.of(arch, setup.tokenizer, text) for text in search_prompts(arch))
        return (
            Side(setup.tokenizer, query, arch.embed_query_length or setup.length),
            Side(setup.tokenizer, passage, setup.length),
        )


def symmetric_side(setup: Setup) -> Side:
    """Returns the side of a text that is in no search. As in `embed`, it has the default prompt."""
    prompt = Prompt.of(Architecture.from_config(setup.config.model), setup.tokenizer)
    return Side(setup.tokenizer, prompt, setup.length)
