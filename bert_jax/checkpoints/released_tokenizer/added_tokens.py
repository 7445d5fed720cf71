"""The tokens that were added to a released vocabulary, which may be in any of four files."""

from typing import Any

import tokenizers

from bert_jax.checkpoints.released_tokenizer.classes import Generic
from bert_jax.checkpoints.released_tokenizer.settings import FILE, content_of, special_tokens
from bert_jax.errors import InputError

_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_LIST = "additional_special_tokens"
_SPECIAL = {"special": True, "normalized": False}


def add_tokens(backend: tokenizers.Tokenizer, stated: Generic, table_rows: float) -> None:
    """Adds the tokens that have ids, and then the special tokens that are only named."""
    numbered: dict[int, dict[str, Any]] = {}
    # For added_tokens.json, transformers does not consult the list in special_tokens_map.json.
    listed = {_LIST: (stated.folder.json(FILE) or {}).get(_LIST)}
    names = set(map(content_of, special_tokens(stated.settings | listed)))
    for content, index in (stated.folder.json("added_tokens.json") or {}).items():
        numbered[index] = {"content": content} | (_SPECIAL if content in names else {})
    numbered |= {token["id"]: token for token in stated.definition.get("added_tokens", [])}
    numbered |= {int(i): x for i, x in (stated.settings.get("added_tokens_decoder") or {}).items()}
    backend.add_tokens([_added_token(numbered[index]) for index in sorted(numbered)])
    for index, token in sorted(numbered.items()):
        if (found := backend.token_to_id(token["content"])) != index:
            raise InputError(
                f"the added token {token['content']!r} has the id {index}, but the vocabulary "
                f"puts it at {found}"
            )
    added = {token["content"] for token in numbered.values()}
    for special in special_tokens(stated.settings):
        content = content_of(special)
        # A token for which the model has no row stays text. transformers would fail on it.
        has_row = backend.token_to_id(content) is not None or backend.get_vocab_size() < table_rows
        if has_row and content not in added:
            options = special if isinstance(special, dict) else {"content": content}
            backend.add_tokens([_added_token(_SPECIAL | options | {"special": True})])
            added.add(content)


def _added_token(token: dict[str, Any]) -> tokenizers.AddedToken:
    return tokenizers.AddedToken(token["content"], **{k: token[k] for k in _OPTIONS if k in token})
