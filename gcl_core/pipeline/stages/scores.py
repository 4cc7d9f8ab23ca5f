"""The result of every stage that fits the linear probe, and the memory that the probe needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gcl_core.compute.linalg import SAMPLE_ROWS
from gcl_core.compute.memory import MEGABYTE
from gcl_core.compute.runtime import Runtime
from gcl_core.data.parquet import read_table
from gcl_core.evaluation.linear import PRECONDITIONED_AXES, working_words
from gcl_core.evaluation.probe import BATCH_MEGABYTES, Score
from gcl_core.graph.graph import Graph
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import WORD_BYTES, Need, Sizes
from gcl_core.pipeline.stage import Result
from gcl_core.tables.targets import positive_class


@dataclass(frozen=True)
class Tables(Result):
    """Each is stored as `<name>.parquet`."""

    tables: dict[str, pa.Table]

    def write(self, folder: Path) -> None:
        for name, table in self.tables.items():
            pq.write_table(table, folder / f"{name}.parquet")

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls({file.stem: read_table(file) for file in folder.glob("*.parquet")})


def summarise(graph: Graph, scores: dict[str, list[Score]]) -> Tables:
    """`scores` are by the prefix of their metrics' names. Deviations are over splits."""
    findings = Findings()
    rows = []
    positive = positive_class(graph) if graph.metric == "roc_auc" else 1
    for prefix, per_split in scores.items():
        for index, score in enumerate(per_split):
            validation = score.classifier.validation
            defined = {} if np.isnan(validation) else {f"val_{graph.metric}": validation}
            for name, value in (score.test(graph.metric, positive) | defined).items():
                findings.series.setdefault(f"{prefix}{name}_by_split", []).append(value)
                chosen = {"representation": score.representation, "penalty": score.classifier.penalty}
                rows.append({"metric": prefix + name, "split": index, "value": value} | chosen)
    for name, values in findings.series.items():
        metric = name.removesuffix("_by_split")
        findings.metrics[metric] = float(np.mean(values))
        findings.metrics[f"{metric}_std"] = float(np.std(values))
    for prefix, per_split in scores.items():
        if len(per_split) == 1 and not np.isnan(by_fold := per_split[0].by_fold(graph.metric)).any():
            findings.series[f"{prefix}{graph.metric}_by_fold"] = by_fold
    return Tables({"scores": pa.Table.from_pylist(rows)} if rows else {}, findings=findings)


def probe_words(sizes: Sizes, width: int) -> int:
    """For rows of this width: one batch of splits, their validation rows, and the sketch for the preconditioner."""
    rows, classes = sizes.shape.training_nodes, sizes.shape.classes
    if not classes:
        return 0
    batch = max(working_words(rows, width, classes), BATCH_MEGABYTES * MEGABYTE // WORD_BYTES)
    validation = rows * (width + classes)
    sketch = min(rows, SAMPLE_ROWS) * width + 8 * PRECONDITIONED_AXES * width
    return batch + validation + sketch


def probing_memory(sizes: Sizes) -> Need:
    return Need(sizes.block + probe_words(sizes, sizes.method.width), arrays=sizes.embeddings, on_device=True)
