"""What is predicted: between labels, logits, and the columns of `predictions.parquet`."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute import spill
from gcl_core.compute.devices import CPU
from gcl_core.evaluation.metrics import outputs_of
from gcl_core.graph.graph import UNLABELLED, Graph, Task
from gcl_core.settings import Section
from gcl_core.tables.arrow import as_text
from gcl_core.tables.cells.terms import find_terms
from gcl_core.tables.layout import Kind
from gcl_core.tables.table import Table
from gcl_core.tables.targets import read_target

# No member of the blend may put a class below this share of its usual probability. One node of a class that it
# has not seen would otherwise cost it all its weight.
FLOOR = 0.01


class Target(Section):
    """Logits have a column per class or tag. For a number they are the number itself, standardised.

    Attributes:
        prior: the share of each class or tag; 0 for a number.
        mean, deviation: of a number.
        threshold: the logit above which a tag is given.
        margin: how far a number's interval reaches to each side.
        least: 0 for a number that was never negative.
    """

    task: Task
    metric: str
    classes: list[Any]
    prior: list[float]
    mean: float = 0.0
    deviation: float = 1.0
    threshold: float = 0.0
    margin: float = 0.0
    least: float | None = None

    @classmethod
    def of(cls, graph: Graph) -> Target:
        labels = graph.labels[graph.labelled]
        shared: dict[str, Any] = {"task": graph.task, "metric": graph.metric, "classes": graph.classes}
        if graph.task == "number":
            return cls(
                **shared,
                prior=[0],
                mean=labels.mean(),
                deviation=labels.std() or 1,
                least=0 if labels.min() >= 0 else None,
            )
        counts = labels.sum(0) if graph.task == "tags" else np.bincount(labels, minlength=graph.outputs)
        return cls(**shared, prior=((counts + 0.5) / (len(labels) + 1)).tolist())

    def matrix(self, labels: np.ndarray, device: torch.device = CPU) -> Tensor:
        """Of labelled nodes: one-hot classes, flags, or the standardised number."""
        values = torch.from_numpy(labels).to(device)
        if self.task == "classes":
            return torch.zeros(len(values), len(self.prior), device=device).scatter_(1, values.long()[:, None], 1)
        return (values if self.task == "tags" else (values[:, None] - self.mean) / self.deviation).float()

    def link(self, means: Tensor) -> Tensor:
        """Logits from means of rows of the `matrix`."""
        if self.task == "number":
            return means
        return means.logit(eps=1e-7) if self.task == "tags" else means.log()

    def means(self, logits: Tensor) -> Tensor:
        """The inverse of `link`: probabilities."""
        if self.task == "number":
            return logits
        return logits.sigmoid() if self.task == "tags" else logits.softmax(-1)

    def floored(self, logits: Tensor) -> Tensor:
        if self.task == "number":
            return logits
        return self.link(self.means(logits).lerp(logits.new_tensor(self.prior), FLOOR))

    def loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        """The negative log-likelihood of rows of the `matrix`, summed."""
        if self.task == "number":
            return F.mse_loss(logits, truth, reduction="sum")
        loss = F.binary_cross_entropy_with_logits if self.task == "tags" else F.cross_entropy
        return loss(logits, truth, reduction="sum")

    def outputs(self, logits: Tensor) -> np.ndarray:
        """As `measure` takes them."""
        outputs = outputs_of(logits - self.threshold, self.task).numpy()
        return (
            self._bounded(self.mean + self.deviation * outputs.astype(np.float64)) if self.task == "number" else outputs
        )

    def _bounded(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.clip(min=self.least)

    def labels(self, logits: Tensor) -> pa.Array:
        """A class, a number or a list of tags for each row."""
        if self.task == "classes":
            return pa.array(self.classes).take(logits.argmax(1).numpy())
        if self.task == "number":
            return pa.array(self.outputs(logits))
        flags = sp.csr_array(self.outputs(logits))
        return pa.ListArray.from_arrays(flags.indptr, pa.array(self.classes).take(flags.indices))

    def columns(self, logits: Tensor) -> dict[str, Any]:
        labels = self.labels(logits)
        if self.task == "number":
            numbers = labels.to_numpy()
            return {"label": labels, "low": self._bounded(numbers - self.margin), "high": numbers + self.margin}
        by_class = spill.allocate_array(logits.shape[::-1])
        for rows in spill.split_into_chunks(len(logits), logits.numel()):
            by_class[:, rows] = self.means(logits[rows]).T.numpy()
        best = {"probability": by_class.max(0)} if self.task == "classes" else {}
        each = {f"probability_{name}": column for name, column in zip(self.classes, by_class, strict=True)}
        return {"label": labels, **best, **each}

    @property
    def column_kind(self) -> Kind:
        """What a column of its labels is read as."""
        return "category" if self.task == "classes" else self.task

    def indexed(self, values: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        """New labels in the form that it was fitted on, and which rows have one. An unseen class is never right."""
        table = Table("y", pa.table({"label": values}))
        labels, classes, _ = read_target(table, "label", self.column_kind)
        if self.task == "number":
            return labels, ~np.isnan(labels)
        places = find_terms(pa.array(classes), as_text(pa.array(self.classes)))
        if self.task == "tags":
            return labels @ (places[:, None] == np.arange(len(self.classes))), np.asarray(labels.any(1))
        return np.where(places < 0, len(self.classes), places)[labels], labels != UNLABELLED
