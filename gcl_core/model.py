"""A trained model that stands alone: one versioned folder, with no pickle."""

import json
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gcl_core.buckets import Remote, for_each
from gcl_core.compute.devices import choose_device
from gcl_core.compute.matmul import enable_onednn_matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.data.arrays import as_frame_if_named, as_matrix, is_frame
from gcl_core.data.convert import as_graph, as_part
from gcl_core.data.edge_features import widened
from gcl_core.data.graph_files import read_graph, write_graph
from gcl_core.data.merging import Merged
from gcl_core.errors import GclError
from gcl_core.files import replacing
from gcl_core.graph.conventions import Report
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Features, Graph
from gcl_core.methods.base import Method
from gcl_core.methods.encoders import embed_graph, load_encoder, new_space
from gcl_core.methods.known_nodes import KnownNodes
from gcl_core.methods.registry import find_method, name_of
from gcl_core.ops.node_tensors import map_row_chunks
from gcl_core.refresh.baseline import Baseline
from gcl_core.serving.known_graph import KnownGraph
from gcl_core.serving.model_folder import (
    BASELINE,
    ENCODER,
    FORMAT,
    GRAPH,
    MANIFEST,
    STUDENT,
    check_replaceable,
    model_folder_in,
    not_whole,
    read_manifest,
)
from gcl_core.settings import Section, Values, section_of
from gcl_core.tables.arrow import as_text, distinct
from gcl_core.tables.features import encode, scale, unknown_columns
from gcl_core.tables.layout import Columns
from gcl_core.tables.notes import UNSEEN, Tally, warn_of
from gcl_core.tables.table import Table
from gcl_core.training.distillation import Student, without_edge_features
from gcl_core.training.weights import save_weights

if TYPE_CHECKING:
    import pandas as pd

    from gcl_core.heads.predict.predictor import Predictor
    from gcl_core.heads.recommend.recommender import Recommender
    from gcl_core.serving.answers import Answers

NODE_TYPE = "node_type"


@dataclass(frozen=True, repr=False)
class Model:
    """An encoder, the student that imitates it without edges, and how a user's columns become features.

    Open one with `Model.load`, or take it from a fitted estimator's `model_`.

    Attributes:
        encoder: the trained method.
        settings: what it was made with, by `stage.key`.
        student: None if none was distilled, or if the encoder needs no edges itself.
        spec: the feature preparation; None for a model trained on a dataset.
        known: the training graph, with the labels that the predictor learnt from.
        predictor, recommender: None if none was fitted.
        space: names the space of its vectors. Only those of one space can be compared.
        baseline: what a run that continues from it is compared with.
    """

    encoder: Method
    settings: Values
    student: Student | None = None
    spec: FeatureSpec | None = None
    known: KnownGraph | None = None
    predictor: Predictor | None = None
    recommender: Recommender | None = None
    space: str = ""
    baseline: Baseline | None = None

    @property
    def method(self) -> str:
        """The method's name, such as `gtca`, `dkgccl:auto` or `package.module:Class`."""
        return name_of(type(self.encoder))

    @property
    def runtime(self) -> Runtime:
        return Runtime(device=self.encoder.device)

    @cached_property
    def propagate_settings(self) -> Section:
        return self.encoder.propagate_settings(**section_of(self.settings, "propagate"))

    @cached_property
    def preparation(self) -> FeatureSpec:
        """A model trained on a dataset takes features as they are."""
        return self.spec or FeatureSpec.from_feature_count(self.encoder.features)

    @property
    def embeds_features(self) -> bool:
        """Whether nodes can be embedded without their edges."""
        if self.spec and self.spec.structural:
            return False
        # An encoder that needs no edges itself would still miss their summaries.
        return self.student is not None or not (
            self.encoder.needs_edges(self.propagate_settings) or self.preparation.edges
        )

    @property
    def width(self) -> int:
        """Of the rows that `embed_features` gives."""
        return self.encoder.local_width if self.student is None else self.student.output.out_features

    def embed(self, graph: Any, x: Any = None, columns: Columns | None = None) -> np.ndarray:
        """Embeds nodes through their graph.

        Args:
            graph: the training graph or any other with the same features, in any form that `as_graph` accepts. It may
                also be only some nodes and edges, which add to the known graph.
            x: features beside it, as for `as_graph`.
            columns: other names for the columns than in training, or a cut-off.

        Returns:
            A float32 row per node, in the order of the input. Nodes that only edges name follow those that are listed.

        Raises:
            GclError: if the graph cannot be read, or lacks a feature or edges that the model needs.
        """
        graph = self.read(graph, x, columns)
        z, report = self.embed_given(graph)
        warn_of(report)
        return graph.to_input_order(z)

    def read(self, graph: Any, x: Any = None, columns: Columns | None = None) -> Graph:
        """Only a model that holds its graph can complete a part of it."""
        return (as_part if self.known else as_graph)(graph, x, columns, self.preparation)

    def completed(self, given: Graph) -> Merged:
        """The graph to work on, for what `read` gave."""
        if given.listed is None:
            self._check_width(given.x)
        if self.known:
            return self.known.whole(given, self.known.match(given))
        if any(isinstance(part, KnownNodes) and part.miss_their_edges(given) for part in self.encoder.modules()):
            raise GclError(
                "Most of the known nodes here lack their earlier edges, and this model does not hold its graph. "
                "Give the whole graph, old edges and new, or use the model folder that `gcl run --out` writes."
            )
        return Merged(given, np.arange(given.num_nodes))

    def embed_given(self, given: Graph) -> tuple[np.ndarray, Report]:
        """`embed` for what `read` gave, in that graph's own node order."""
        graph, places = self.completed(given)
        z = self.embed_prepared(graph).cpu().numpy()
        is_whole = np.array_equal(places, np.arange(len(z)))
        return z if is_whole else z[places], self.report(graph)

    def predict(self, graph: Any = None, x: Any = None, columns: Columns | None = None) -> pd.DataFrame:
        """Predicts for the nodes of the labelled type: those of the node table, or without one all.

        Args:
            graph, x, columns: as for `embed`. By default the known graph. For nodes alone, see `predict_nodes`.

        Returns:
            The columns of `predictions.parquet`, with a row per node in the order of the input.

        Raises:
            GclError: if the model has no predictor, or the graph cannot be read.
        """
        answers = self.answers
        table, report = answers.table_for(answers.known.graph if graph is None else self.read(graph, x, columns))
        warn_of(report)
        return table.to_pandas()

    def predict_nodes(self, nodes: Any) -> pd.DataFrame:
        """Predicts for single nodes, as the endpoint does. The first call makes a pass over the known graph.

        Args:
            nodes: a record, a list of them or a DataFrame. A known node needs only its id. A new one has its columns,
                and under `edges` its neighbours' ids; docs/predict.md has the form for types and edges' columns.

        Returns:
            The columns of `predictions.parquet`, with a row for each.

        Raises:
            GclError: if the model has no predictor, an id is unknown, or a column is missing.
        """
        from gcl_core.serving.requests import answer_records

        table, report = answer_records(nodes, self.answers, self.preparation)
        warn_of(report)
        return table.to_pandas(use_threads=False)

    def recommend(
        self,
        graph: Any = None,
        x: Any = None,
        columns: Columns | None = None,
        *,
        ids: Any = None,
        k: int = 10,
        edge_type: str = "",
    ) -> pd.DataFrame:
        """Recommends new edges. If the model has no recommender for their type, one is fitted on the graph first.

        Args:
            graph, x, columns: as for `predict`. By default the known graph.
            ids: the nodes to recommend for. By default all of the source type in the input.
            k: how many candidates each gets, if there are so many.
            edge_type: by default the recommender's, or the graph's only one.

        Returns:
            The columns of `recommendations.parquet`.

        Raises:
            GclError: if an id or the type of edge is unknown, or the graph cannot be read.
        """
        from gcl_core.serving.recommendations import recommendations

        given = None if graph is None else self.read(graph, x, columns)
        return pa.concat_tables(recommendations(self, given, ids, k, edge_type)).to_pandas()

    @cached_property
    def answers(self) -> Answers:
        from gcl_core.serving.answers import Answers  # loads LightGBM and scikit-learn, unlike embedding

        if self.predictor is None or self.known is None:
            raise GclError(
                "This model has no predictor. That needs six labels or more, not all alike, and "
                "on a dataset the setting predict.when=always."
            )
        return Answers(self, self.predictor, self.known)

    def report(self, graph: Graph) -> Report:
        """On the nodes of a prepared graph that it knows little of."""
        self._check_width(graph.x)
        remarks = self.encoder.remarks(graph)
        return {"The graph": {"nodes": f"{UNSEEN}: {'; '.join(remarks)}"}} if remarks else {}

    def embed_prepared(self, graph: Graph, runtime: Runtime | None = None) -> Tensor:
        """`embed` for a Graph whose features are already prepared, in the graph's own node order."""
        self._check_width(graph.x)
        embed = partial(embed_graph, self.encoder, graph, None, self.propagate_settings)
        return embed(replace(runtime, seed=0)) if runtime else self.runtime.run(embed)

    def embed_features(self, x: Any, node_type: str | None = None) -> np.ndarray:
        """Embeds nodes from their features alone, with the student. They land in the space of `embed`.

        Values that the model has not seen are counted in a `GclWarning`.

        Args:
            x: a DataFrame or records with the training table's feature columns, or a matrix such as `encode` gives.
            node_type: their type, if there are several. By default a `node_type` column tells, or the other columns.

        Returns:
            A float32 row per row of `x`.

        Raises:
            GclError: if a column is missing or nearly all unseen, or the model has no student or no features.
        """
        self.check_embeds_features()
        tally = Tally()
        if is_frame(x := as_frame_if_named(x)):
            table = Table.from_frame("the node table", x)
            z = self.embed_table(table, tally, node_type)
            warn_of({table.name: self.unknown_columns(table) | tally.lines(table.name)})
            return z
        x = x if sp.issparse(x) or np.ndim(x) != 1 else np.asarray(x)[None]
        z = self._embed_encoded(as_matrix("x", x), self.preparation.resolve_feature_type(node_type), tally)
        warn_of({"the matrix": tally.lines("the matrix")})
        return z

    def embed_table(self, table: Table, tally: Tally, node_type: str | None = None) -> np.ndarray:
        """`embed_features` for a table, or for one batch of it."""
        spec = self.preparation
        if not len(table):
            return np.zeros((0, self.width), np.float32)
        if node_type or not spec.flags or NODE_TYPE not in table:
            node_type = self.type_of(table, node_type)
            return self._embed_encoded(encode(table, spec.nodes[node_type], spec.text_model, tally), node_type, tally)
        names, codes = distinct(as_text(table[NODE_TYPE]))
        if (codes < 0).any():
            raise table.error(NODE_TYPE, np.flatnonzero(codes < 0), "is empty. Every row needs one.")
        z = np.empty((len(table), self.width), np.float32)
        for code, name in enumerate(names.to_pylist()):
            z[codes == code] = self.embed_table(table.filter(codes == code), tally, name)
        return z

    def type_of(self, table: Table, named: str | None = None) -> str:
        """Of a table's nodes: the one that is `named`, or whose columns it has."""
        spec = self.preparation
        columns = {name: features.columns for name, features in spec.nodes.items() if features.columns}
        fitting = [name for name in columns if all(column.name in table for column in columns[name])]
        if named is None and len(fitting) > 1:
            raise GclError(f"{table.name} fits the types {' and '.join(fitting)}. Add a column {NODE_TYPE}.")
        return spec.resolve_feature_type(named or next(iter(fitting), None))

    def unknown_columns(self, table: Table) -> dict[str, str]:
        """Lines for a report on those that it was trained without."""
        types = self.preparation.nodes.values()
        if any(features.is_matrix for features in types):
            return {}
        known = [name for own in types for name in (own.id, *own.unused, *(column.name for column in own.columns))]
        return unknown_columns(table, [*known, NODE_TYPE])

    def _embed_encoded(self, x: Any, node_type: str, tally: Tally) -> np.ndarray:
        spec = self.preparation
        x = widened(
            scale(x, spec.nodes[node_type], tally), self.encoder.features, spec.get_type_columns(node_type).start
        )
        if spec.flags:
            flags = np.ones((x.shape[0], 1), np.float32)
            x = x + widened(
                sp.csr_array(flags) if sp.issparse(x) else flags, x.shape[1], spec.get_flag_column(node_type)
            )
        with enable_onednn_matmul():
            return self.student_rows(x).cpu().numpy()

    def encode(self, nodes: Any, node_type: str | None = None) -> Any:
        """Turns a node table into the matrix that `embed_features` and the ONNX export take.

        Args:
            nodes: a DataFrame. Its columns are matched by name, and others are ignored.
            node_type: their type, if there are several and the columns do not tell.

        Returns:
            A NumPy or SciPy matrix: numbers unscaled and with NaN for gaps, categories one-hot, text as TF-IDF.

        Raises:
            GclError: if a column is missing or nearly all unseen, or a cell cannot be read.
        """
        table, tally = Table.from_frame("the node table", nodes), Tally()
        spec = self.preparation
        x = encode(table, spec.nodes[self.type_of(table, node_type)], spec.text_model, tally)
        warn_of({table.name: tally.lines(table.name)})
        return x

    def check_embeds_features(self) -> None:
        if self.spec and self.spec.structural:
            raise GclError("This model needs edges, because its graph had no features.")
        if not self.embeds_features:
            raise GclError("This model needs edges, because it has no student (distill.epochs=0).")

    @torch.no_grad()
    def student_rows(self, x: Features | Tensor) -> Tensor:
        """`embed_features` for features that are already prepared, which may be on the device."""
        if isinstance(x, Tensor):
            return self.from_inputs(self.encoder.inputs(without_edge_features(x, self.spec)))
        runtime = self.runtime
        features = DeviceFeatures.from_features(x, runtime)
        return map_row_chunks(self.student_rows, features, runtime=runtime, width=self.encoder.local_width)

    def from_inputs(self, inputs: Tensor) -> Tensor:
        return self.encoder.embed_alone(inputs) if self.student is None else self.student(self.encoder.local(inputs))

    def __repr__(self) -> str:
        alone = f", {self.width} from features alone" if self.embeds_features else ", needs edges"
        return f"Model({self.method!r}, {self.encoder.features} features{alone})"

    def _check_width(self, x: Features) -> None:
        if x.shape[1] != self.encoder.features:
            raise GclError(f"The model was trained on {self.encoder.features} features, but got {x.shape[1]}.")

    def save(self, folder: str | Path) -> None:
        """Writes the model as JSON, safetensors and Parquet. An interruption leaves the folder as it was.

        Args:
            folder: a new or empty folder, or one that holds an earlier model and nothing else; or a new address.

        Raises:
            GclError: if the folder holds other files.
        """
        if remote := Remote.of(folder):
            self._upload(remote)
            return
        folder = Path(folder)
        check_replaceable(folder)
        stages = dict.fromkeys(name.partition(".")[0] for name in self.settings)
        manifest = {
            "format": FORMAT,
            "method": self.method,
            "space": self.space,
            "features": self.encoder.features,
            "student": self.student is not None,
            "parts": [name for name in ("known", "predictor", "recommender", "baseline") if getattr(self, name)],
            "serving_width": self.width if self.embeds_features else None,
            "preparation": self.spec and self.spec.model_dump(mode="json"),
            "settings": {stage: section_of(self.settings, stage) for stage in stages},
        }
        with replacing(folder) as draft:
            draft.mkdir()
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2))
            save_weights(self.encoder, draft / ENCODER)
            if self.student is not None:
                save_weights(self.student, draft / STUDENT)
            if self.known:
                (draft / GRAPH).mkdir()
                write_graph(draft / GRAPH, self.known.graph)
            if self.baseline:
                self.baseline.save(draft / BASELINE)
            for head in (self.predictor, self.recommender):
                if head is not None:
                    head.save(draft)

    def _upload(self, remote: Remote) -> None:
        """Objects cannot be replaced together, so an earlier model is never written over."""
        if remote.objects():
            raise GclError(f"{remote} is not empty. Choose another address.")
        with tempfile.TemporaryDirectory() as scratch:
            self.save(folder := Path(scratch, "model"))
            files = [file for file in folder.rglob("*") if file.is_file() and file.name != MANIFEST]
            for_each(lambda file: (remote / file.relative_to(folder)).upload(file), files)
            (remote / MANIFEST).upload(folder / MANIFEST)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Model:
        """Opens any method's model, as this or any earlier release saved it.

        Args:
            folder: what `save` wrote, or a run's results.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Raises:
            GclError: if the folder is not a whole model, or its method is from outside gcl and cannot be imported.
        """
        folder = model_folder_in(Path(folder))
        runtime = Runtime(device=choose_device(device))
        manifest = read_manifest(folder)
        try:
            method, settings = find_method(manifest["method"]), manifest["settings"]
            architecture = method.architecture_of(method.train_settings(**section_of(settings, "train")))
            encoder = load_encoder(method, manifest["features"], architecture, folder / ENCODER, runtime)
            student = _load_student(folder / STUDENT, settings, runtime) if manifest["student"] else None
            spec = manifest["preparation"] and FeatureSpec.model_validate(manifest["preparation"])
            parts = {name: _load_part(name, folder) for name in manifest.get("parts", ())}
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise not_whole(folder, error) from None
        model = cls(encoder, settings, student, spec, **parts)
        return replace(model, space=manifest.get("space") or new_space(encoder, model.propagate_settings, spec))


def _load_part(name: str, folder: Path) -> Any:
    """Each head's libraries are imported only for a model that has it."""
    if name == "predictor":
        from gcl_core.heads.predict.predictor import Predictor

        return Predictor.load(folder)
    if name == "recommender":
        from gcl_core.heads.recommend.recommender import Recommender

        return Recommender.load(folder)
    return Baseline.load(folder / BASELINE) if name == "baseline" else KnownGraph(read_graph(folder / GRAPH))


def _load_student(file: Path, settings: Values, runtime: Runtime) -> Student:
    weights = load_file(file)
    hidden, inputs = weights["hidden.weight"].shape
    student = Student(inputs, hidden, len(weights["output.bias"]), settings["distill.residual"])
    student.load_state_dict(weights)
    return student.to(runtime.device).eval()
