"""Making, running and loading any method's encoder."""

import copy
import hashlib
import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.data.snapshots import by_snapshot
from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Architecture, Method
from gcl_core.ops.node_tensors import copy_node_table
from gcl_core.ops.tensors import to_dense_tensor
from gcl_core.settings import Section
from gcl_core.training.weights import load_weights, node_buffers

SPACE_LENGTH = 12


def new_encoder(method: type[Method], features: int, architecture: Architecture, runtime: Runtime) -> Method:
    with runtime.use_seed(RandomStream.ENCODER):
        return method(features, architecture).to(runtime.device).eval()


def initialised_encoder(method: type[Method], graph: Graph, architecture: Architecture, runtime: Runtime) -> Method:
    """Return the encoder as it is before its first step.

    A run needs it twice, for training and as a baseline, so the first call leaves a copy for the second. The processes
    of a group could disagree on whether there is one, and so always compute it.
    """
    cache_key = "initial_encoder", id(graph.x), id(method), architecture.model_dump_json(), runtime.seed
    is_shared = method.initialise is not Method.initialise and runtime.process_group.size == 1
    if is_shared and (encoder := runtime.cache.pop(graph.adjacency, cache_key)) is not None:
        return encoder
    encoder = new_encoder(method, graph.num_features, architecture, runtime)
    with runtime.use_seed(RandomStream.INITIALIZATION), torch.no_grad():
        encoder.initialise(graph.with_labels_of(None), runtime)
    if is_shared:
        runtime.cache.put(graph.adjacency, cache_key, copied_encoder(encoder, runtime))
    return encoder


def copied_encoder(encoder: Method, runtime: Runtime) -> Method:
    node_tables = {id(table): copy_node_table(table, runtime) for table in node_buffers(encoder).values()}
    return copy.deepcopy(encoder, node_tables)


def load_encoder(
    method: type[Method], features: int, architecture: Architecture, file: Path, runtime: Runtime
) -> Method:
    encoder = new_encoder(method, features, architecture, runtime)
    try:
        load_weights(encoder, file)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise GclError(f"{file} does not fit {method.__name__} as its code is now: {cause}") from None
    return encoder


def new_space(encoder: Method, settings: Section, spec: FeatureSpec | None) -> str:
    """The name of the space that a training founds: a hash of all that its vectors follow from, but for the graph."""
    columns = [own.scaler.model_dump_json() for own in spec.nodes.values()] if spec else []
    digest = hashlib.sha256(f"{type(encoder).__qualname__} {settings.model_dump_json()} {columns}".encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return digest.hexdigest()[:SPACE_LENGTH]


@torch.no_grad()
def embed_graph(encoder: Method, graph: Graph, structure: Any, settings: Section, runtime: Runtime) -> Tensor:
    """Graph-aware embeddings, in the graph's own node order."""
    z = by_snapshot(graph, lambda past: _embed(encoder, past, structure, settings, runtime))
    if graph.spec is None or graph.spec.history_end is None or encoder.reads_x_as_of:
        return z
    # A snapshot lacks a node's latest edges, which often say the most. Its summaries are exactly as of its own time.
    summaries = to_dense_tensor(graph.x[:, graph.spec.summary_columns], z.device)
    return torch.cat([F.normalize(z), summaries / math.sqrt(summaries.shape[1])], 1)


def _embed(encoder: Method, graph: Graph, structure: Any, settings: Section, runtime: Runtime) -> Tensor:
    with runtime.use_seed(RandomStream.EMBEDDING):
        z = encoder.embed(graph.with_labels_of(None), structure, settings, runtime)
    if not isinstance(z, Tensor) or z.ndim != 2 or len(z) != graph.num_nodes:
        found = f"the shape {tuple(z.shape)}" if isinstance(z, Tensor) else f"a {type(z).__name__}"
        raise GclError(
            f"{type(encoder).__name__}.embed must return a tensor with a row for each of the "
            f"{graph.num_nodes:,} nodes, but it returned {found}."
        )
    return z.detach().to_dense().float()
