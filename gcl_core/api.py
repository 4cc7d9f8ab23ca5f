"""`gcl run` as a function."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gcl_core.compute.runtime import Runtime
from gcl_core.data.convert import as_graph
from gcl_core.errors import GclWarning
from gcl_core.graph.graph import Graph
from gcl_core.methods.registry import method_and_preset
from gcl_core.model import Model
from gcl_core.pipeline.findings import SKIPPED, Findings
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.runner import graph_of, run_in_memory
from gcl_core.pipeline.stages.cluster import Clusters
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.scores import Tables
from gcl_core.refresh.earlier import Earlier, EarlierFolder
from gcl_core.refresh.reading import as_graph_again
from gcl_core.reports import changes, summary
from gcl_core.reports.documents import Section
from gcl_core.reports.labels import compared
from gcl_core.settings import asked_settings
from gcl_core.spaces import SPACE
from gcl_core.tables.layout import Columns

OPTIONAL_TABLES = ("predictions", "recommendations", "holdout", "links")


@dataclass(frozen=True, repr=False)
class Run:
    """What `run` returns. The tables have the columns of the files of their names under `--out`.

    Attributes:
        graph: the graph as it was read. Its `report` says how.
        predictions, recommendations, holdout, links: None if the run made none.
        findings: every metric, series and note.
    """

    graph: Graph
    model: Model
    embeddings: pd.DataFrame
    clusters: pd.DataFrame
    predictions: pd.DataFrame | None
    recommendations: pd.DataFrame | None
    holdout: pd.DataFrame | None
    links: pd.DataFrame | None
    findings: Findings

    @property
    def metrics(self) -> dict[str, float]:
        """As `gcl run --json` gives them, such as `probe/accuracy`."""
        return self.findings.metrics

    @property
    def scores(self) -> pd.DataFrame:
        """The embeddings beside the student and the controls, as fractions. It is empty without labels."""
        metric = self.graph.metric
        parts = {metric: metric, "std": f"{metric}_std", "validation": f"val_{metric}"}
        rows = {
            label: [self.metrics.get(prefix + name) for name in parts.values()]
            for prefix, label in compared(self.findings, metric).items()
        }
        return pd.DataFrame.from_dict(rows, "index", float, list(parts))

    def __repr__(self) -> str:
        title = f"Run of {self.model.method}: {summary.sizes(self.findings)}"
        changed = [line for section in changes.sections(self.findings) for line in _as_text(section)]
        return "\n".join(
            [title, *_as_text(summary.score_table(self.findings)), *summary.further_findings(self.findings), *changed]
        )


def run(
    graph: Any,
    *,
    x: Any = None,
    columns: Columns | None = None,
    method: str = "",
    preset: str | Path | None = None,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    device: str = "auto",
    holdout: float | None = None,
    links: bool = False,
    recommend: int | None = None,
    edge_type: str | None = None,
    text_model: str | None = None,
    start_from: Run | Model | str | Path | None = None,
    verbose: bool | None = None,
) -> Run:
    """Does what `gcl run` does, in memory: with no cache, no Prefect and no MLflow.

    Args:
        graph, x, columns: as for `as_graph`.
        method: a method's name, or `package.module:Class`. By default the preset file's, or `dkgccl`.
        preset: a preset's name or YAML file. By default a dataset's own, and otherwise `auto` or `general`.
        settings: values by `stage.key`, as in `{"train.epochs": 2}`.
        seed: the training seed. Splits do not move with it.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        holdout: a share of the nodes to keep out of a second training, and to score.
        links: whether to score link prediction too. Without labels it always is.
        recommend: how many new edges to recommend for each source.
        edge_type: the type of those edges, where there are several.
        text_model: a sentence-transformers model that reads the columns of text.
        start_from: an earlier run, its model or its folder of results, to continue from in the same space.
        verbose: by default, a terminal or a notebook shows progress bars. True also prints each stage's time.

    Returns:
        The scores, the tables and the model.

    Raises:
        GclError: if the graph or a setting is wrong, memory is too small, or training diverges or collapses.

    Example:
        >>> run("digits", settings={"train.epochs": 2}).embeddings.columns.tolist()
        ['node_id', 'embedding']
    """
    earlier = None if start_from is None else _earlier(start_from)
    method, preset = method_and_preset(method, str(preset) if preset else None, earlier.method if earlier else None)
    asked = asked_settings(holdout, links, text_model, recommend, edge_type) | dict(settings or {})
    runtime = Runtime.from_device(device, seed)
    if earlier:
        recipe = Recipe.continuing(earlier, method, preset, asked)
        graph = runtime.run(lambda _: as_graph_again(graph, x, columns, earlier.spec, earlier.model))
    else:
        graph = runtime.run(lambda _: as_graph(graph, x, columns))
        recipe = Recipe.choose(method, preset, asked, graph.name)
    results = run_in_memory(graph, recipe, runtime, verbose=verbose)

    outer = [result for name, result in results.items() if "." not in name or SKIPPED in result.findings.notes]
    tables = {name: table for result in outer if isinstance(result, Tables) for name, table in result.tables.items()}
    embeddings, clusters, distilled = (
        results["propagate"],
        results["cluster"],
        results.get("package", results["distill"]),
    )
    assert isinstance(embeddings, Embeddings) and isinstance(clusters, Clusters) and isinstance(distilled, Distilled)
    vectors = pa.concat_tables(embeddings.rows.pieces("embedding", embeddings.z.numpy())).to_pandas()
    vectors.attrs[SPACE] = embeddings.space
    findings = Findings.merged(result.findings for result in outer)
    if findings.notes.get("worse"):
        warnings.warn(changes.worse(findings), GclWarning, stacklevel=2)
    return Run(
        graph=graph_of(results),
        model=distilled.model,
        embeddings=vectors,
        clusters=pa.concat_tables(clusters.rows.pieces("cluster", clusters.cluster)).to_pandas(),
        findings=findings,
        **{name: tables[name].to_pandas() if name in tables else None for name in OPTIONAL_TABLES},
    )


def _earlier(start_from: Run | Model | str | Path) -> Earlier:
    if isinstance(start_from, Run):
        return Earlier(start_from.model, pa.Table.from_pandas(start_from.clusters))
    return Earlier(start_from) if isinstance(start_from, Model) else EarlierFolder(Path(start_from))


def _as_text(section: Section) -> list[str]:
    table = [pd.DataFrame(section.rows, columns=section.headings).to_string(index=False)] if section.rows else []
    return [*section.remarks, *table]
