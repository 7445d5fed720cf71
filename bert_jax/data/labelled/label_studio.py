"""Label Studio's full export, whose records nest the text and the annotations."""

import json
from typing import Any

from bert_jax.errors import InputError

VERDICT = "task_verdict"  # a column that `flattened` adds


def flattened(where: str, record: dict[str, Any]) -> dict[str, Any]:
    """Returns such a record with its text and `label` at the top. Any other is left as it is.

    A record that nobody has annotated gets the verdict `ignore`, as in Prodigy.
    """
    data, annotations = record.get("data"), record.get("annotations")
    if not isinstance(data, dict) or not isinstance(annotations, list):
        return record
    try:
        done = [_label(where, a["result"]) for a in annotations if not a.get("was_cancelled")]
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(
            f"{where}: only Label Studio's choices and spans are read. This lacks {error}."
        ) from None
    if any(label != done[0] for label in done):
        raise InputError(
            f"{where}: its {len(done)} annotations differ. Keep the one that is right."
        )
    others = {name: x for name, x in record.items() if name not in ("data", "annotations")}
    verdict = "accept" if done else "ignore"
    return others | data | {"label": done[0] if done else [], VERDICT: verdict}


def _label(where: str, results: list[dict[str, Any]]) -> list[Any]:
    """Returns the spans or the choices of one annotation, in a fixed order."""
    results = [result for result in results if result.get("type") != "relation"]
    if len(controls := sorted({result.get("from_name", "") for result in results})) > 1:
        raise InputError(
            f"{where} has the annotations {' and '.join(controls)}. Export it as JSON-MIN, and "
            "name the one to learn in data.label_column."
        )
    values = [result["value"] for result in results]
    items = [x for v in values for x in ([v] if "start" in v else v["choices"])]
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))
