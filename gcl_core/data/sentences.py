"""A graph's features with each text also as a pretrained model sees it."""

from dataclasses import replace

import numpy as np

from gcl_core.compute.runtime import Runtime
from gcl_core.data.edge_features import Block, joined
from gcl_core.graph.column_spec import Column, Scale, Scaler
from gcl_core.graph.feature_spec import NodeFeatures, TextModel
from gcl_core.graph.graph import Graph
from gcl_core.tables.text_model import embed_texts


def with_sentences(graph: Graph, model: TextModel, runtime: Runtime | None = None) -> Graph:
    """The vectors follow their node type's other columns, where `encode` puts them too."""
    spec = graph.spec
    assert spec is not None
    everyone = slice(0, graph.num_nodes)
    blocks, node_types = [], dict(spec.nodes)
    for name, features in spec.nodes.items():
        blocks.append(Block(everyone, graph.x[:, spec.get_type_columns(name)]))
        for column in graph.texts[name].column_names if name in graph.texts else ():
            vectors = embed_texts(graph.texts[name][column], model, runtime)
            blocks.append(Block(graph.get_type_rows(name), vectors))
            node_types[name] = features = _with_column(features, column, vectors)
    blocks.append(Block(everyone, graph.x[:, spec.own_width - spec.flags :]))
    x = joined([block for block in blocks if block.values.shape[1]], graph.num_nodes)
    spec = spec.model_copy(update={"nodes": node_types, "text_model": model})
    return replace(graph, x=x, spec=spec, texts={})


def _with_column(features: NodeFeatures, name: str, vectors: np.ndarray) -> NodeFeatures:
    """Their geometry is the model's own, so they are not scaled."""
    width = vectors.shape[1]
    columns = [*features.columns, Column(name=name, kind="sentences", width=width)]
    return features.model_copy(
        update={"columns": columns, "scaler": Scaler.from_scales(features.scaler.scales + [Scale()] * width)}
    )
