"""Node embeddings by graph contrastive learning."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gcl_core.compute.threads import configure_threads

configure_threads()
# Page faults on fresh tensors otherwise cost more than the arithmetic on them.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

if TYPE_CHECKING:
    from gcl_core.api import Run, run
    from gcl_core.data.convert import as_graph
    from gcl_core.data.datasets.loading import load_dataset
    from gcl_core.errors import GclError, GclWarning
    from gcl_core.estimators import DKGCCL, GTCA
    from gcl_core.graph.graph import Graph
    from gcl_core.methods.base import Method, Training
    from gcl_core.model import Model
    from gcl_core.tables.layout import Columns
    from gcl_core.training.loop import optimize

# Imported on first use: PyTorch alone takes 0.8 s, twice as long as a whole cached `gcl run`.
_EXPORTS = {
    "Columns": "tables.layout",
    "DKGCCL": "estimators",
    "GTCA": "estimators",
    "GclError": "errors",
    "GclWarning": "errors",
    "Graph": "graph.graph",
    "Method": "methods.base",
    "Model": "model",
    "Run": "api",
    "Training": "methods.base",
    "as_graph": "data.convert",
    "load_dataset": "data.datasets.loading",
    "optimize": "training.loop",
    "run": "api",
}
__all__ = [
    "DKGCCL",
    "GTCA",
    "Columns",
    "GclError",
    "GclWarning",
    "Graph",
    "Method",
    "Model",
    "Run",
    "Training",
    "as_graph",
    "load_dataset",
    "optimize",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'gcl_core' has no attribute {name!r}")
    return getattr(import_module(f"gcl_core.{_EXPORTS[name]}"), name)
