"""Writing category labels into a model, where XGBoost 3.1 and later keep them.

XGBoost records labels only from a data frame. It is handed plain codes instead, which needs no
copy, and which spares labels that are not ASCII from being cut short.
"""

import json
from itertools import accumulate
from typing import Any

from ferrax._src.io.forests.schema import ForestSchema
from ferrax._src.io.tables.schema import Labels, distinct, listed

# XGBoost's number for labels that are 64-bit integers.
_INT64 = 15
_STAND_INS = str.maketrans("[]<", "(){")


def _signed_bytes(text: str) -> list[int]:
    return memoryview(text.encode()).cast("b").tolist()


def _column(labels: Labels, name: str | int) -> tuple[dict[str, Any], list[Any]]:
    """How XGBoost stores these labels, and the keys that it sorts them by."""
    if all(isinstance(label, str) for label in labels):
        encoded = [_signed_bytes(label) for label in labels]
        offsets = [0, *accumulate(map(len, encoded))] if labels else []
        return {"offsets": offsets, "values": [x for label in encoded for x in label]}, encoded
    if odd := [x for x in labels if isinstance(x, str) or not abs(x) < 2**63 or x % 1]:
        raise ValueError(
            f"column {name!r} has the label {listed(odd)}, but a model can only keep text or "
            "64-bit integers.\nFix: convert its labels to text."
        )
    integers = [int(label) for label in labels]
    return {"type": _INT64, "values": integers}, integers


def stored_labels(schema: ForestSchema) -> dict[str, Any] | None:
    if not any(schema.labels.values()):
        return None
    columns = [_column(schema.labels.get(at) or (), schema.key(at)) for at in range(schema.width)]
    return {
        "enc": [stored for stored, _ in columns],
        "feature_segments": [0, *accumulate(len(keys) for _, keys in columns)],
        "sorted_idx": [
            code for _, keys in columns for code in sorted(range(len(keys)), key=keys.__getitem__)
        ],
    }


def allowed_names(schema: ForestSchema) -> dict[str, str]:
    """What each column is called during training, when XGBoost refuses [, ] and <."""
    names = schema.names or ()
    return dict(zip(names, distinct([name.translate(_STAND_INS) for name in names]), strict=True))


def with_allowed_names(settings: dict[str, Any], schema: ForestSchema) -> dict[str, Any]:
    """The parameters that name columns follow `allowed_names`."""
    allowed, settings = allowed_names(schema), dict(settings)
    if isinstance(signs := settings.get("monotone_constraints"), dict):
        settings["monotone_constraints"] = {allowed.get(x, x): sign for x, sign in signs.items()}
    if isinstance(groups := settings.get("interaction_constraints"), list | tuple):
        settings["interaction_constraints"] = [[allowed.get(x, x) for x in xs] for xs in groups]
    return settings


def with_labels(model: bytes, labels: dict[str, Any] | None, schema: ForestSchema) -> bytes:
    """With the labels, and with the columns' own names."""
    if labels is None and all(own == other for own, other in allowed_names(schema).items()):
        return model
    document = json.loads(model)
    document["learner"]["feature_names"] = list(schema.names or ())
    if labels is not None:
        booster = document["learner"]["gradient_booster"]
        booster.get("gbtree", booster)["model"]["cats"] = labels
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
