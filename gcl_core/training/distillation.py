"""The student: a two-layer MLP that imitates the graph-aware embeddings from a node's own features.

It is fitted in the principal axes of its input and its target, where steps are cheap and well
conditioned. The input's axes are then folded into the first layer, and the last layer is solved
exactly against the whole target.
"""

import math
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from gcl_core.compute.linalg import compute_principal_components, sample_indices, solve_ridge
from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.errors import GclError, TrainingError
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Method
from gcl_core.ops.node_tensors import gather_rows, map_row_chunks
from gcl_core.ops.tensors import scale_columns
from gcl_core.settings import Positive, Section, Width
from gcl_core.training.adam import Adam, warm_cosine

# The batch grows once an epoch would take more than the typical steps. Past the maximum, an epoch omits some rows.
MIN_STEPS_PER_EPOCH, TYPICAL_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH = 10, 28, 64
BASE_BATCH_SIZE, MAX_BATCH_SIZE = 256, 1024
# The student trains on a sample within both limits. They are fixed, so that every machine takes the same rows.
MAX_ROWS = 100_000
MAX_TEACHER_VALUES = 160 * 2**20
INPUT_AXES_PER_TARGET_AXIS = 4
# An axis is scaled by its variance to the power −WHITEN: halfway to unit variance.
WHITEN = 0.25
VARIANCE_FLOOR = 1e-4
WEIGHT_DECAY = 0.01
RIDGE = 1e-4


class Distill(Section):
    epochs: Annotated[int, Field(ge=0, le=1_000_000)] = 20
    hidden: Width = 512
    axes: Width = 256
    lr: Positive = 0.01
    residual: bool = False


class Student(nn.Module):
    """With `residual`, the DKGCCL paper's Eq. 14: the output is added to the input."""

    def __init__(self, inputs: int, hidden: int, outputs: int, residual: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, hidden)
        self.output = nn.Linear(hidden, outputs)
        self.residual = residual

    def forward(self, local: Tensor) -> Tensor:
        out = self.output(self.hidden(local).relu_())
        return (out + local).relu_() if self.residual else out


def training_rows(nodes: int, width: int) -> int:
    return min(nodes, MAX_ROWS, MAX_TEACHER_VALUES // width)


def without_edge_features(x: Tensor, spec: FeatureSpec | None) -> Tensor:
    """Return what the student sees: zeros in the columns that a node without edges cannot have."""
    if spec is None or not spec.edges:
        return x
    return scale_columns(x, torch.arange(x.shape[1], device=x.device) < spec.own_width)


def distill_student(
    encoder: Method, graph: Graph, nodes: np.ndarray, teacher: Tensor, settings: Distill, runtime: Runtime
) -> tuple[Student, list[float]]:
    """Fit a student to the `teacher` rows of a sample of `nodes`. Also return its unexplained variance per epoch."""
    if settings.residual and encoder.local_width != teacher.shape[1]:
        raise GclError(
            f"distill.residual adds the student's {encoder.local_width} inputs to its {teacher.shape[1]} outputs, "
            "so this method cannot use it. Leave it out."
        )
    nodes = nodes[sample_indices(len(nodes), training_rows(len(nodes), teacher.shape[1]))]
    features = DeviceFeatures.from_features(graph.x, runtime)

    @torch.no_grad()
    def encode_nodes(chunk: np.ndarray) -> Tensor:
        return encoder.local(encoder.inputs(without_edge_features(features[chunk], graph.spec)))

    local = runtime.to_device(map_row_chunks(encode_nodes, nodes, runtime=runtime, width=encoder.local_width))
    teacher = gather_rows(teacher, nodes, len(teacher), runtime)
    if settings.residual:
        teacher -= local

    local_mean = local.mean(0)
    to_inputs = _standardising_map(local.sub_(local_mean), settings.axes)
    inputs = local @ to_inputs
    del local
    teacher_mean = teacher.mean(0)
    centred = teacher.sub_(teacher_mean)
    targets = centred @ _standardising_map(centred, max(settings.axes // INPUT_AXES_PER_TARGET_AXIS, 2))

    with runtime.use_seed(RandomStream.STUDENT):
        small = Student(inputs.shape[1], settings.hidden, targets.shape[1], residual=False).to(runtime.device)
        losses = _train_student(small, inputs, targets, settings, runtime)
        student = Student(len(local_mean), settings.hidden, len(teacher_mean), settings.residual).to(runtime.device)
    with torch.no_grad():
        student.hidden.weight.copy_(small.hidden.weight @ to_inputs.T)
        student.hidden.bias.copy_(small.hidden.bias - student.hidden.weight @ local_mean)
        hidden = small.hidden(inputs).relu_()
        hidden_mean = hidden.mean(0)
        student.output.weight.copy_(solve_ridge(hidden.sub_(hidden_mean), centred, RIDGE).T)
        student.output.bias.copy_(teacher_mean - student.output.weight @ hidden_mean)
    return student.eval(), losses


def _standardising_map(centred: Tensor, rank: int) -> Tensor:
    """A map onto the leading axes, partly whitened, whose outputs have mean variance 1."""
    axes, variances = compute_principal_components(centred, rank)
    variances = variances / len(centred) + 1e-20
    scale = (variances + VARIANCE_FLOOR * variances[0]) ** -WHITEN
    return axes * scale / (variances * scale**2).mean().sqrt()


def _plan_epoch(row_count: int) -> tuple[int, int]:
    """Return the number of steps in an epoch, and the batch size."""
    batch_size = min(max(row_count / TYPICAL_STEPS_PER_EPOCH, BASE_BATCH_SIZE), MAX_BATCH_SIZE)
    step_count = min(max(round(row_count / batch_size), MIN_STEPS_PER_EPOCH), MAX_STEPS_PER_EPOCH)
    return step_count, min(math.ceil(row_count / step_count), MAX_BATCH_SIZE)


def _train_student(
    student: Student, inputs: Tensor, targets: Tensor, settings: Distill, runtime: Runtime
) -> list[float]:
    """Minimize the squared error with Adam, and return each epoch's mean. Only the end waits for the device."""
    adam = Adam(student.parameters(), WEIGHT_DECAY, decoupled=True)
    step_count, batch_size = _plan_epoch(len(inputs))
    # A larger batch has a less noisy gradient, and allows a longer step.
    peak_lr = settings.lr * max(1, batch_size / BASE_BATCH_SIZE)
    losses = []
    for epoch in range(settings.epochs):
        # Drawn on the CPU, so that every device takes the same batches.
        order = torch.randperm(max(len(inputs), step_count * batch_size)) % len(inputs)
        batches = runtime.to_device(order[: step_count * batch_size]).view(step_count, batch_size)
        epoch_losses = []
        for step, rows in enumerate(batches, epoch * step_count):
            loss = F.mse_loss(student(inputs.index_select(0, rows)), targets.index_select(0, rows))
            loss.backward()
            adam.step(peak_lr * warm_cosine(step, settings.epochs * step_count))
            epoch_losses.append(loss.detach())
        losses.append(torch.stack(epoch_losses).mean())
        runtime.progress(epoch + 1, settings.epochs)
    mean_losses = torch.stack(losses).tolist()
    if not all(map(math.isfinite, mean_losses)):
        raise TrainingError("Distilling diverged: the loss is not finite. Lower distill.lr.")
    return mean_losses
