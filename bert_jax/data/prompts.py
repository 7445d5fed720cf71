"""The text that a sentence model puts before each of its inputs, such as "query: "."""

import dataclasses
import sys
from typing import NamedTuple, Self

from bert_jax.data.inputs import Input
from bert_jax.errors import InputError
from bert_jax.model import Architecture
from bert_jax.tokenization import Tokenizer


class Prompt(NamedTuple):
    text: str = ""
    unpooled: int = 0  # how many of an input's first tokens are left out of its vector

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
        if not text or arch.embed_pools_prompt:
            return cls(text)
        # As sentence-transformers counts them: the prompt's own input, less a last special token.
        ids = tokenizer.template.join(tokenizer.encode_ids([text])[0], None, sys.maxsize).ids
        special = {*tokenizer.special_ids, *tokenizer.template.suffix}
        return cls(text, len(ids) - bool(ids and ids[-1] in special))

    def mark(self, sequence: Input) -> Input:
        """Marks the prompt in an input that begins with it. The last token is always pooled."""
        if not self.unpooled:
            return sequence
        return dataclasses.replace(sequence, unpooled=min(self.unpooled, len(sequence) - 1))
