"""Reading the models and presets of earlier formats."""

from typing import Any

from gcl_core.graph.conventions import UNTYPED
from gcl_core.graph.feature_spec import MATRIX
from gcl_core.methods.registry import AUTO, AUTOMATIC, FIRST_AUTO
from gcl_core.settings import Values

READOUT = "train.readout"
UNUSED_BY_AUTO = ("propagate.last_hop_only", "propagate.self_weight", "propagate.operator")
UNUSED_BY_PAPER = ("train.axes",)


def upgraded(method: str, values: Values) -> tuple[str, dict[str, Any]]:
    """The method that the settings are for, and its settings. In format 1, `auto` was a setting of DKGCCL."""
    readout = values.get(READOUT)
    if readout not in (AUTO, "paper"):
        return method, dict(values)
    unused = READOUT, *(UNUSED_BY_AUTO if readout == AUTO else UNUSED_BY_PAPER)
    kept = {name: value for name, value in values.items() if name not in unused}
    return f"{method}:{AUTO}" if readout == AUTO else method, kept


def upgraded_manifest(old: dict[str, Any]) -> dict[str, Any]:
    name, settings = old["method"], old["settings"]
    if old["format"] == 1:
        name, settings = upgraded(name, settings)
        name = FIRST_AUTO if name in AUTOMATIC else name
    preparation = old["preparation"] and _upgraded_preparation(old["preparation"])
    return old | {"method": name, "settings": settings, "preparation": preparation}


def _upgraded_preparation(old: dict[str, Any]) -> dict[str, Any]:
    """Before format 3 there was one type of node, scaling was linear, and a repeated edge kept its largest weight."""
    width = len(old["centre"])
    columns = [column | {"bigrams": False} for column in old["columns"]]
    if width and not columns:
        columns = [{"name": MATRIX, "kind": "matrix", "width": width}]
    scaler = {"centre": old["centre"], "spread": old["spread"], "knee": [0] * width, "limit": [0] * width}
    features = {"id": old["roles"].get("id", "id"), "columns": columns, "scaler": scaler}
    signatures = None if columns else {"centres": None}
    return {"nodes": {UNTYPED: features}, "repeats": "max", "roles": old["roles"], "signatures": signatures}
