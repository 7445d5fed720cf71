"""Which weights of `init_from` a run starts with."""

import logging
import re
from collections.abc import Mapping

from ml_collections import ConfigDict

from bert_jax.checkpoints.saved_model import SavedModel
from bert_jax.config.kinds import SWITCH
from bert_jax.config.registry import read
from bert_jax.config.schema import FINETUNING, key, settings
from bert_jax.model import Bert
from bert_jax.model.head import HEADS, OutputLayer
from bert_jax.model.readout import ENCODER_PARTS
from bert_jax.model.weights import Params

log = logging.getLogger(__name__)

# Two tasks may share such labels and have nothing else in common.
_GENERIC_LABEL = re.compile(r"(label_)?[-+]?[\d.]+|true|false|yes|no|[tfyn]|score", re.IGNORECASE)


@settings("train", read_in=FINETUNING)
class Inheritance:
    keep_head: bool | None = key(
        None,
        SWITCH,
        "Start from the head of `init_from`, if its labels are the same. None: unless they are "
        "mere numbers, and the data is other.",
    )


def keeps_head(
    source: SavedModel, config: ConfigDict, labels: tuple[str, ...], fingerprints: Mapping[str, str]
) -> bool:
    """Whether the run starts from the source's head. If asked to, it keeps any single output."""
    is_alike = sorted(source.labels) == sorted(labels)
    if (stated := read(Inheritance, config).keep_head) is not None:
        return stated and (is_alike or len(source.labels) == len(labels) == 1)
    trained_on = source.fingerprints.get("data.train")
    is_same_data = trained_on is not None and trained_on == fingerprints.get("data.train")
    return is_alike and (is_same_data or not all(map(_GENERIC_LABEL.fullmatch, source.labels)))


def inherited_params(
    source: SavedModel, module: Bert, labels: tuple[str, ...], keep_head: bool
) -> Params:
    """The source's weights for those parts of `module` that have the same shape and meaning."""
    wanted, theirs = module.param_specs(), source.module
    params = {part: weights for part, weights in source.params.items() if part in wanted}
    if theirs.readout != module.readout:
        params = {part: params[part] for part in (*ENCODER_PARTS, "mlm") if part in params}
    for head in (head for head in HEADS if head in params and HEADS[head].has_labels):
        if not keep_head:
            del params[head]
        elif len(labels) > 1 and source.labels != labels:
            params |= _in_order(head, params.pop(head), source, labels)
    params = {part: w for part, w in params.items() if theirs.param_specs()[part] == wanted[part]}
    reads_the_same = "pooler" in wanted and theirs.readout == module.readout
    if reads_the_same and module.arch.pooler == "normed" and "mlm" in source.params:
        # ModernBERT's tasks go on with the layer that its MLM head has trained.
        params.setdefault("pooler", {k: source.params["mlm"][k] for k in ("dense", "norm")})
    if new := [head for head in HEADS if head in wanted and head not in params]:
        log.warning("init_from has none that fit, so these heads are new: %s.", ", ".join(new))
    if dropped := [part for part in source.params if part not in params]:
        log.info("These heads of init_from are dropped: %s.", ", ".join(dropped))
    return params


def _in_order(head: str, params: Params, source: SavedModel, labels: tuple[str, ...]) -> Params:
    """A linear head with its outputs in the order of `labels`. Any other head is left out."""
    if source.module.output_layer is not OutputLayer:
        return {}
    places = {label: place for place, label in enumerate(source.labels)}
    order = [places[label] for label in labels]
    return {head: {name: weight[..., order] for name, weight in params.items()}}
