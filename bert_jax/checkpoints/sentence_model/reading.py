"""Reading a sentence model or a cross-encoder. Each setting is followed, or refused by name."""

import dataclasses
import logging
import re
from typing import Any

import numpy as np

from bert_jax.checkpoints.folders import ModelFolder
from bert_jax.checkpoints.released_tokenizer import named_tokens, stated_length
from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.checkpoints.sentence_model import modules, names
from bert_jax.checkpoints.weight_files import read_weights
from bert_jax.config.checks import checked
from bert_jax.errors import InputError
from bert_jax.model.weights import Params
from bert_jax.tokenization import Tokenizer

log = logging.getLogger(__name__)

_CHAIN = re.compile(r"Transformer Pooling( Dense)*( Normalize)?")
_OTHER_MODELS = {
    "SparseEncoder": "a sparse model, such as SPLADE",
    **dict.fromkeys(
        ("MultiVectorEncoder", "ColBERT", "HF_ColBERT"),
        "a ColBERT model, with a vector for each token",
    ),
}


def encoder_folder(folder: ModelFolder) -> ModelFolder:
    """Returns the folder of transformers' model, once the modules around it have been checked."""
    chain, encoder = modules.read_modules(folder), modules.read_encoder(folder)
    stated = (folder.json(names.MODEL_FILE) or {}) if chain else {}
    classes = (encoder.folder.json("config.json") or {}).get("architectures") or ()
    kinds = [module.kind for module in chain]
    listed = f" Its modules are {', '.join(kinds)}." * bool(chain)
    for name in map(str, (stated.get("model_type"), *classes)):
        if name in _OTHER_MODELS:
            raise InputError(
                f"{folder.name} is {_OTHER_MODELS[name]} ({name}), which is not read.{listed}"
            )
    if _is_cross_encoder(stated):
        is_known, known = kinds == ["Transformer"], "a cross-encoder is one Transformer"
    else:
        is_known = not chain or bool(_CHAIN.fullmatch(" ".join(kinds).replace(" Dropout", "")))
        known = "the known order is Transformer, Pooling, any Dense modules, and then Normalize"
    if not is_known:
        raise InputError(
            f"{folder.name} has modules that are not read.{listed[:-1]}, and {known}. To use its "
            f"encoder alone, copy the encoder's files without {modules.FILE}."
        )
    encoder.check()
    names.MODEL.check(stated, f"{folder.name}: {names.MODEL_FILE}")
    return encoder.folder


def with_stated_settings(model: SavedModel, folder: ModelFolder) -> SavedModel:
    """Returns the encoder that was read from `encoder_folder`, with what the other files add."""
    chain, encoder = modules.read_modules(folder), modules.read_encoder(folder)
    stated = (folder.json(names.MODEL_FILE) or {}) if chain else {}
    length = encoder.tokenizer_settings.get("model_max_length") or stated_length(encoder.folder)
    keys: dict[str, Any] = {}
    dense: Params = {}
    try:
        if "classifier" in model.module.heads:
            keys |= _classifier_keys(model, stated, encoder.folder.json("config.json"), length)
        if chain and not _is_cross_encoder(stated):
            length = int(min(length, model.module.arch.max_positions))
            module_keys, dense = _read_modules(chain[1:])
            if not module_keys["model.embed_pools_prompt"]:
                _check_last_token_is_named(model.tokenizer, encoder.folder)
            keys |= _vector_keys(stated) | module_keys | {"model.embed_length": length}
            keys["model.embed_query_length"] = _query_length(encoder, length)
        params = model.params | ({"embed": dense} if dense else {})
        return dataclasses.replace(model, config=checked(model.config, keys), params=params)
    except InputError as error:
        raise InputError(f"{folder.name}: {str(error).removeprefix(f'{folder.name}: ')}") from None


def _query_length(encoder: modules.Encoder, longest: int) -> int | None:
    if ((length := encoder.settings.get("query_length")) or 0) > longest:
        raise InputError(f"{encoder.file}: query_length is over {longest}, which is not followed.")
    return length


def _is_cross_encoder(stated: dict[str, Any]) -> bool:
    return stated.get("model_type") == "CrossEncoder"


def _classifier_keys(
    model: SavedModel, stated: dict[str, Any], config: dict[str, Any], length: float
) -> dict[str, Any]:
    """Any released classifier may be a cross-encoder, since older ones have no modules.json."""
    if _is_cross_encoder(stated) and any((stated.get("prompts") or {}).values()):
        raise InputError(f"{names.MODEL_FILE} has prompts, and a cross-encoder's are not followed.")
    activation = (
        stated.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
        or ""
    )
    known = names.spellings("none", "sigmoid")
    if activation and activation not in known:
        raise InputError(f"its activation_fn is {activation}, which is not followed.")
    if known.get(activation) == "sigmoid":
        log.info(
            "%s: `predict` gives logits, of which CrossEncoder takes the sigmoid.", model.source
        )
    keys: dict[str, Any] = {"model.score_activation": known.get(activation)}
    is_our_export = "task" in (config.get("bert_jax") or {})  # It has stated its length already.
    if length < model.max_length and not is_our_export:
        keys |= {"task": "classify", "curriculum.seq_lengths": (length,)}
        keys |= {"curriculum.fractions": (1.0,)}
    return keys


def _check_last_token_is_named(tokenizer: Tokenizer, folder: ModelFolder) -> None:
    """Otherwise the library counts it as the prompt's, and leaves a token of the text unpooled."""
    for token in (tokenizer.vocab[index] for index in tokenizer.template.suffix[-1:]):
        if token not in named_tokens(folder):
            raise InputError(
                f"include_prompt is false, so its tokenizer_config.json must name {token!r} as "
                "its eos_token or sep_token."
            )


def _vector_keys(stated: dict[str, Any]) -> dict[str, Any]:
    prompts = [(name, text or "") for name, text in (stated.get("prompts") or {}).items()]
    return {
        "model.embed_prompts": prompts or None,
        "model.embed_prompt_name": stated.get("default_prompt_name"),
        "model.embed_size": stated.get("truncate_dim"),
        "model.embed_similarity": stated.get("similarity_fn_name"),
    }


def _read_modules(chain: list[modules.Module]) -> tuple[dict[str, Any], Params]:
    """Returns the keys that the modules after the encoder state, and their Dense weights."""
    keys: dict[str, Any] = {"model.embed_normalize": any(m.kind == "Normalize" for m in chain)}
    layers, activations = [], []
    for kind, folder in chain:
        stated, where = folder.json("config.json"), f"{folder.name}/config.json"
        if stated is None and kind in ("Pooling", "Dense"):
            raise InputError(f"{where} is missing.")
        names.MODULES[kind].check(stated or {}, where)
        if kind == "Pooling":
            keys["model.embed_pooling"] = _pooling(stated, where)
            keys["model.embed_pools_prompt"] = bool(stated.get("include_prompt", True))
        elif kind == "Dense":
            layers.append(_dense_weights(folder, stated))
            known = names.spellings(*names.ACTIVATIONS)
            activations.append(known.get(stated.get("activation_function"), "tanh"))
    keys["model.embed_dense_sizes"] = [len(layer["bias"]) for layer in layers] or None
    keys["model.embed_dense_activations"] = activations or None
    return keys, {f"dense_{index}": layer for index, layer in enumerate(layers)}


def _pooling(stated: dict[str, Any], where: str) -> str:
    switched_on = [mode for mode, switch in names.POOLINGS.values() if stated.get(switch)]
    modes = stated.get("pooling_mode") or switched_on or "mean"
    ours = {mode: name for name, (mode, _) in names.POOLINGS.items()}
    try:
        return "+".join(ours[str(mode)] for mode in ([modes] if isinstance(modes, str) else modes))
    except KeyError:
        raise InputError(f"{where}: pooling_mode is {modes!r}, which is not known.") from None


def _dense_weights(folder: ModelFolder, stated: dict[str, Any]) -> dict[str, np.ndarray]:
    """A module without a bias gets one of zeros."""
    tensors, size = read_weights(folder), stated.get("out_features")
    expected = {"linear.weight", *["linear.bias"] * bool(stated.get("bias", True))}
    if set(tensors) != expected or any(x.shape[:1] != (size,) for x in tensors.values()):
        found = ", ".join(f"{name} {tensor.shape}" for name, tensor in tensors.items())
        raise InputError(f"{folder.name} has {found}, which does not fit its config.json.")
    kernel = np.ascontiguousarray(tensors["linear.weight"].T, np.float32)
    bias = tensors.get("linear.bias", np.zeros(kernel.shape[-1]))
    return {"kernel": kernel, "bias": bias.astype(np.float32)}
