"""The text that a sentence model puts before each of its inputs, such as "query: "."""

import dataclasses
import sys
from typing import NamedTuple, Self

from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer

# The names that sentence-transformers has for the prompts of a search.
QUERY_PROMPT, PASSAGE_PROMPTS = "query", ("document", "passage", "corpus")


def search_prompts(arch: Architecture) -> tuple[str, str]:
    """Returns the prompts for queries and for passages. Without either, both get the default."""
    prompts = dict(arch.embed_prompts or ())
    query = prompts.get(QUERY_PROMPT, "")
    passage = next(filter(None, map(prompts.get, PASSAGE_PROMPTS)), "")
    default = prompts.get(arch.embed_prompt_name or "", "")
    return (query, passage) if query or passage else (default, default)


class Prompt(NamedTuple):
    text: str = ""
    unpooled: int | None = None  # how many of an input's first tokens are left out of its vector

    @classmethod
    def of(
        cls,
        arch: Architecture,
        tokenizer: Tokenizer,
        text: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Returns the prompt with that text or that name, or else the model's default."""
        prompts = dict(arch.embed_prompts or ())
        if text is not None and name is not None:
            raise InputError("Give a prompt or a prompt_name, and not both.")
        if not isinstance(text, str | None):
            raise InputError(f"The prompt must be a string, not {text!r}.")
        if name is not None and name not in prompts:
            known = f"There are {', '.join(prompts)}" if prompts else "It states none"
            raise InputError(
                f"The model has no prompt named {name!r}. {known}. Give any other as `prompt`."
            )
        if text is None:
            text = prompts.get(name or arch.embed_prompt_name or "", "")
        if arch.embed_pools_prompt:
            return cls(text)
        if not text:
            return cls(text, 0)
        # As sentence-transformers counts them: the prompt's own input, less a last special token.
        ids = tokenizer.template.join(tokenizer.encode_ids([text])[0], None, sys.maxsize).ids
        special = {*tokenizer.special_ids, *tokenizer.template.suffix}
        return cls(text, len(ids) - bool(ids and ids[-1] in special))

    def mark(self, sequence: Input) -> Input:
        """Marks the prompt in an input that begins with it. The last token is always pooled."""
        if self.unpooled is None:
            return sequence
        return dataclasses.replace(sequence, unpooled=min(self.unpooled, len(sequence) - 1))
