"""The methods as scikit-learn estimators."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags, TransformerTags
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.data.convert import as_graph, is_matrix, is_network
from gcl_core.data.given_target import check_is_target, labels_from, with_labels
from gcl_core.data.new_rows import joined_to_training
from gcl_core.data.timed_labels import before_history_ends
from gcl_core.errors import GclError
from gcl_core.evaluation.metrics import measure
from gcl_core.graph.graph import RANDOM, Graph, GraphSubset
from gcl_core.heads.predict.target import Target
from gcl_core.methods.registry import AUTO, split_preset
from gcl_core.model import Model
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.runner import graph_of, run_in_memory
from gcl_core.pipeline.stage import Result
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.serving.known_graph import KnownGraph
from gcl_core.spaces import SPACE
from gcl_core.tables.layout import Columns
from gcl_core.tables.notes import warn_of

ONE_SETTING = "settings__"


class NotFitted(GclError, NotFittedError):
    """As both gcl's and scikit-learn's callers expect it."""


class Unfinished(NamedTuple):
    """A run up to the student, from which the predictor can still be fitted."""

    results: dict[str, Result]
    recipe: Recipe
    runtime: Runtime


class Embedded(NamedTuple):
    """A graph with every node's embedding. `data` is what was passed, and may ask for only some of the nodes."""

    data: Any
    graph: Graph
    z: Tensor

    @property
    def nodes(self) -> np.ndarray:
        """Those asked for, in the order of the input."""
        if isinstance(self.data, GraphSubset):
            return self.data.nodes
        return self.graph.to_input_order(np.arange(self.graph.num_nodes))


def _labelled_type(data: Any, graph: Graph) -> np.ndarray:
    """The nodes asked for that are of the labelled type, in the order of the input."""
    return data.nodes if isinstance(data, GraphSubset) else graph.requested_nodes


class Estimator(BaseEstimator):
    """Learns embeddings of a graph's nodes, by the same stages as `gcl run` but in memory.

    With labels, in the graph or as `y`, it also has a predictor, for `predict` and `score`. For `GridSearchCV`
    and `cross_val_score`, pass `as_graph(...)` or an adjacency matrix as X.

    Args:
        preset: a preset's name or YAML file. By default a dataset's own, and otherwise `auto` or `general`.
        settings: values by `stage.key`, as in `{"train.epochs": 2}`.
        seed: the same seed gives the same embeddings on the same CPU.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        columns: how to read tables, as for `as_graph`.
        verbose: by default, a terminal or a notebook shows progress bars. True also prints each stage's time.

    Attributes:
        model_: the fitted `Model`.
        losses_: the training loss of each epoch.
        node_ids_: the id of each row that was last returned.
        node_types_: the type of each of those rows; None if the graph has no types.
        classes_: the classes or tags, in the order of `predict_proba`'s columns.
    """

    method: ClassVar[str]
    _model: Model
    _unfinished: Unfinished | None

    def __init__(
        self,
        preset: str | Path | None = None,
        settings: Mapping[str, object] | None = None,
        seed: int = 0,
        device: str = "auto",
        columns: Columns | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.preset = preset
        self.settings = settings
        self.seed = seed
        self.device = device
        self.columns = columns
        self.verbose = verbose

    def fit(self, graph: Any, y: Any = None, *, x: Any = None) -> Self:
        """Trains the encoder and its student, and with labels the predictor.

        Args:
            graph: anything that `as_graph` accepts.
            y: the target, in place of the graph's labels: a class, a number or a list of tags for each node, in the
                order of the input. None or NaN is no label. A dict, or a Series indexed by `id`, goes by ids.
            x: features beside the graph, as for `as_graph`.

        Returns:
            This estimator.

        Raises:
            GclError: if the graph or a setting is wrong, memory is too small, or training diverges or collapses.
        """
        embedded = self._fit(graph, y, x)
        self._name_rows(embedded.data, embedded.graph, embedded.nodes)
        self._fitted()
        return self

    def fit_transform(self, graph: Any, y: Any = None, *, x: Any = None) -> Any:
        """As `fit`, but returns the graph-aware embeddings: a float32 row per node, in the order of the input.

        The predictor is fitted only once it is needed.
        """
        return self._embeddings(self._fit(graph, y, x))

    def _fit(self, data: Any, y: Any, x: Any) -> Embedded:
        if y is not None:
            check_is_target(y)
        graph = data.graph if isinstance(data, GraphSubset) else data
        is_read = isinstance(graph, Graph) and x is None
        runtime = Runtime.from_device(self.device, self.seed)
        graph = graph if is_read else runtime.run(lambda _: as_graph(graph, x, self.columns))
        if isinstance(data, GraphSubset):
            graph = replace(graph.with_labels_of(data.nodes), protocol=RANDOM)
        if y is not None:
            graph = with_labels(graph, *self._labels(y, data, graph), self._columns.kinds.get("label"))

        settings = {"predict.when": "always", **(self.settings or {})}
        recipe = Recipe.choose(self.method, str(self.preset) if self.preset else None, settings, graph.name)
        results = run_in_memory(graph, recipe, runtime, "propagate", "distill", verbose=self.verbose)
        embeddings, distilled = results["propagate"], results["distill"]
        assert isinstance(embeddings, Embeddings) and isinstance(distilled, Distilled)
        trained_on = results.get("signatures")
        known = KnownGraph.of(trained_on.graph if isinstance(trained_on, Dataset) else graph_of(results), None)
        self._model = replace(distilled.model, known=known)
        self._unfinished = Unfinished(results, recipe, runtime)
        self.losses_ = results["train"].findings.series["train/loss"]
        self._adjacency = sp.csr_array(data) if is_matrix(data) else None
        return Embedded(data, graph, embeddings.z)

    def transform(self, graph: Any, x: Any = None) -> Any:
        """Graph-aware embeddings of the training graph, or of another with the same features.

        Args:
            graph: anything that `as_graph` accepts. After fitting on an adjacency matrix, also a matrix of new nodes x
                training nodes, as scikit-learn passes it.
            x: features beside the graph.

        Returns:
            A float32 row per node, in the order of the input.
        """
        return self._embeddings(self._embed(graph, x))

    def transform_features(self, x: Any, node_type: str | None = None) -> Any:
        """The student's embeddings, from features alone. They lie in the space of `transform`.

        Args:
            x: a DataFrame with the training table's feature columns, or a matrix for a model trained on one.
            node_type: their type, if there are several and the columns do not tell.

        Returns:
            A float32 row per row of `x`.
        """
        model = self._encoding_model()
        z = model.embed_features(x, node_type)
        named = [
            features.id for features in model.preparation.nodes.values() if features.id in getattr(x, "columns", ())
        ]
        self.node_ids_ = np.asarray(x[named[0]] if named else x.index if hasattr(x, "iloc") else range(len(z)))
        self.node_types_ = None
        return self._output(z)

    def predict(self, graph: Any, x: Any = None) -> np.ndarray:
        """A class, a number or a list of tags for each node of the labelled type. The arguments are `transform`'s."""
        return self._target().labels(self._answer(graph, x)).to_numpy(zero_copy_only=False)

    def predict_proba(self, graph: Any, x: Any = None) -> np.ndarray:
        """For the same nodes, the probability of each of `classes_`."""
        if self._target().task == "number":
            raise GclError("The target is a number, which has no probabilities. Call predict.")
        return self._target().means(self._answer(graph, x)).numpy()

    def score(self, graph: Any, y: Any, *, x: Any = None) -> float:
        """Accuracy; or ROC-AUC for two classes, R² for a number and micro-F1 for tags. Only labelled nodes count."""
        target = self._target()
        data, graph = self._read(graph, x)
        nodes, values = self._labels(y, data, graph)
        truth, known = target.indexed(values)
        known &= ~before_history_ends(graph)[nodes]
        return measure(target.metric, truth[known], target.outputs(self._logits(graph, nodes[known])))

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. A name such as `settings__train.epochs` changes that one setting."""
        single = {name: params.pop(name) for name in list(params) if name.startswith(ONE_SETTING)}
        super().set_params(**params)
        if single:
            changed = {name.removeprefix(ONE_SETTING): value for name, value in single.items()}
            self.settings = {**(self.settings or {}), **changed}
        return self

    @property
    def model_(self) -> Model:
        return self._fitted()

    @property
    def classes_(self) -> np.ndarray:
        if not (hasattr(self, "_model") and self.model_.predictor and self._target().classes):
            raise AttributeError("classes_ needs a fit with classes or tags.")
        return np.array(self._target().classes)

    def set_output(self, *, transform: Literal["default", "pandas"] | None = None) -> Self:
        """With `pandas`, embeddings come as a DataFrame indexed by `node_id`, and by `node_type` if there are types."""
        if transform not in (None, "default", "pandas"):
            raise GclError(f"set_output takes 'default' or 'pandas', not {transform!r}.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # under this name, `clone` keeps it
        return self

    def save(self, folder: str | Path) -> None:
        """Writes the fitted model, as `Model.save` does."""
        self._fitted().save(folder)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        """A fitted estimator with the settings of a saved model.

        Args:
            folder: what `save` wrote, or the `model` folder of a run's results.
            device: `auto`, `cpu`, `cuda` or `cuda:N`.

        Raises:
            GclError: if the folder is not a whole model of this method.
        """
        model = Model.load(folder, device)
        method, preset = split_preset(model.method)
        if method != cls.method:
            raise GclError(f"{folder} holds a {model.method} model. Open it with gcl_core.Model.load.")
        estimator = cls(AUTO if preset else "general", model.settings, device=device)
        estimator._model = model
        estimator._unfinished = estimator._adjacency = None
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        if task := self._task:
            if task == "number":
                tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            else:
                tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def _columns(self) -> Columns:
        return self.columns or Columns()

    @property
    def _task(self) -> str | None:
        """Known without fitting the predictor."""
        if unfinished := getattr(self, "_unfinished", None):
            graph = graph_of(unfinished.results)
            return graph.task if graph.labelled.any() else None
        return self._model.predictor.target.task if hasattr(self, "_model") and self._model.predictor else None

    def _encoding_model(self) -> Model:
        """It may still lack its predictor."""
        if not hasattr(self, "_model"):
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit or load first.")
        return self._model

    def _fitted(self) -> Model:
        self._encoding_model()
        if self._unfinished:
            results, recipe, runtime = self._unfinished
            graph = graph_of(results)
            packaged = run_in_memory(graph, recipe, runtime, "package", verbose=self.verbose, done=results)["package"]
            assert isinstance(packaged, Distilled)
            self._model, self._unfinished = packaged.model, None
        return self._model

    def _target(self) -> Target:
        if (predictor := self._fitted().predictor) is None:
            raise GclError("There is nothing to predict with. Call fit with y, or on a graph with enough labels.")
        return predictor.target

    def _read(self, data: Any, x: Any) -> tuple[Any, Graph]:
        """What is asked for, and its graph."""
        spec = self._encoding_model().preparation
        has_new_rows = self._adjacency is not None and is_matrix(data)
        if has_new_rows and (joint := joined_to_training(data, self._adjacency)) is not None:
            if not spec.structural:
                raise GclError(
                    "These rows need features. For cross-validation, pass as_graph((adjacency, features)) as X."
                )
            graph = as_graph(joint, spec=spec)
            data = GraphSubset(graph, np.arange(data.shape[1], graph.num_nodes))
        graph = data.graph if isinstance(data, GraphSubset) else data
        return data, self._model.read(graph, x, None if isinstance(graph, Graph) else self.columns)

    def _embed(self, data: Any, x: Any) -> Embedded:
        data, graph = self._read(data, x)
        z, report = self._model.embed_given(graph)
        warn_of(report)
        return Embedded(data, graph, torch.from_numpy(z))

    def _embeddings(self, embedded: Embedded) -> Any:
        self._name_rows(embedded.data, embedded.graph, embedded.nodes)
        return self._output(embedded.z.cpu().numpy()[embedded.nodes])

    def _answer(self, data: Any, x: Any) -> Tensor:
        """The logits of the labelled type's nodes."""
        data, graph = self._read(data, x)
        nodes = _labelled_type(data, graph)
        self._name_rows(data, graph, nodes)
        return self._logits(graph, nodes)

    def _logits(self, graph: Graph, nodes: np.ndarray) -> Tensor:
        logits, report = self._fitted().answers.of(graph, nodes)
        warn_of(report)
        return logits

    def _labels(self, y: Any, data: Any, graph: Graph) -> tuple[np.ndarray, pa.ChunkedArray]:
        return labels_from(y, graph, _labelled_type(data, graph), self._columns.id)

    def _name_rows(self, data: Any, graph: Graph, nodes: np.ndarray) -> None:
        self.node_ids_ = graph.node_ids.take(nodes).to_numpy(zero_copy_only=False)
        if is_network(data) and not data.has_node(self.node_ids_[0]):
            self.node_ids_ = np.fromiter(data, object)[self.node_ids_]
        self.node_types_ = graph.node_types and graph.node_types.take(nodes).to_numpy(zero_copy_only=False)

    def _output(self, z: np.ndarray) -> Any:
        config = getattr(self, "_sklearn_output_config", {})
        if config.get("transform", get_config()["transform_output"]) != "pandas":
            return z
        index = pd.Index(self.node_ids_, name="node_id", tupleize_cols=False)
        if self.node_types_ is not None:
            index = pd.MultiIndex.from_arrays([self.node_types_, index], names=["node_type", "node_id"])
        frame = pd.DataFrame(z, index, [f"{self.method}{column}" for column in range(z.shape[1])], copy=False)
        frame.attrs[SPACE] = self._model.space
        return frame


class DKGCCL(Estimator):
    """Dual-Kernel Graph Community Contrastive Learning: https://arxiv.org/abs/2511.08287

    The arguments are those of `Estimator`. On your own graph the default preset is `auto`.

    Example:
        >>> DKGCCL(settings={"train.epochs": 10}).fit_transform(load_dataset("digits")).shape
        (1797, 256)
    """

    method = "dkgccl"


class GTCA(Estimator):
    """GNN-Transformer Cooperative Architecture: https://github.com/a-hou/GTCA

    The arguments are those of `Estimator`.
    """

    method = "gtca"
