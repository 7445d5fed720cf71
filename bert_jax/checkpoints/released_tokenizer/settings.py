"""The settings of a released tokenizer, which transformers keeps in tokenizer_config.json."""

from collections.abc import Mapping
from typing import Any

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.known_settings import KnownSettings

FILE = "tokenizer_config.json"
Settings = dict[str, Any]

# In the order in which transformers adds those that the vocabulary lacks.
NAMED_TOKENS = tuple(f"{x}_token" for x in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
TOKEN_LISTS = ("extra_special_tokens", "model_specific_special_tokens", "additional_special_tokens")

KNOWN = KnownSettings(
    followed={
        "tokenizer_class": str,
        **dict.fromkeys(("do_lower_case", "strip_accents", "tokenize_chinese_chars"), bool),
        **dict.fromkeys(("add_prefix_space", "split_special_tokens"), bool),
        **dict.fromkeys(("keep_accents", "split_by_punct"), bool),
        **dict.fromkeys(("add_bos_token", "add_eos_token"), bool),
        **dict.fromkeys(("model_max_length", "max_len"), int | float),
        **dict.fromkeys(NAMED_TOKENS, str | dict),
        **dict.fromkeys(TOKEN_LISTS, list | dict),
        "added_tokens_decoder": dict,
        "model_input_names": list,
        "truncation_side": str,
    },
    harmless=(
        # Of padding, which no token attends to.
        *("padding_side", "pad_to_multiple_of", "pad_token_type_id", "tokenizer_padding"),
        # Left by the last call before saving. Each call sets them again.
        *("max_length", "stride", "truncation_strategy", "truncation", "padding"),
        # Of decoding, offsets and chats.
        *("errors", "trim_offsets", "clean_up_tokenization_spaces"),
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
        *("chat_template", "chat_control_tokens", "sanitize_control_tokens"),
        *("response_template", "response_schema"),
        # Where it came from. The folder's own files replace these paths, and no code is run.
        *("name_or_path", "is_local", "local_files_only", "files_loaded", "backend", "verbose"),
        *("vocab_file", "merges_file", "tokenizer_file", "special_tokens_map_file"),
        *("full_tokenizer_file", "auto_map", "processor_class", "use_fast", "from_slow"),
        *("tokenizer", "unk_id"),
        # Only the Python tokenizers of transformers 4 read these.
        *("do_basic_tokenize", "never_split", "sp_model_kwargs", "legacy"),
        *("remove_space", "vocab_type"),
    ),
    restricted={
        "truncation_side": ("right", "left"),
        **dict.fromkeys(("init_inputs", "fast_tokenizer_files"), ([],)),
        "fix_mistral_regex": (False,),
        **dict.fromkeys(("vocab", "merges", "gguf_file", "post_processor"), ()),
        **dict.fromkeys(("tokenizer_object", "tokenizer_truncation"), ()),
    },
    allows_others=True,
)


def read_settings(folder: ModelFolder, overrides: Mapping[str, Any] = {}) -> Settings:
    """Returns the checked settings, with those that older versions kept in a second file."""
    settings = folder.json(FILE) or {}
    if "added_tokens_decoder" not in settings:
        settings |= folder.json("special_tokens_map.json") or {}
    settings.update(overrides)
    own_tokens = {name: settings.pop(name) for name in list(settings) if _is_own_token(name)}
    KNOWN.check(settings, f"{folder.name}: {FILE}")
    return settings | {name: x for name, x in own_tokens.items() if isinstance(x, str | dict)}


def special_tokens(settings: Settings) -> list[str | dict[str, Any]]:
    """Returns every special token that the settings name, as its text or with its options."""
    tokens = [settings.get(name) for name in (*NAMED_TOKENS, *filter(_is_own_token, settings))]
    for listed in (settings.get(name) or () for name in TOKEN_LISTS):
        tokens += listed.values() if isinstance(listed, dict) else listed
    return [token for token in tokens if token]


def content_of(token: str | dict[str, Any]) -> str:
    return token["content"] if isinstance(token, dict) else token


def _is_own_token(name: str) -> bool:
    """A model may name further special tokens, such as `entity_token`."""
    return name.endswith("_token") and name not in KNOWN.names
