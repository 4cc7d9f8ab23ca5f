"""The student as an ONNX graph, from `features` (as `Model.encode` gives them) to `embedding`."""

import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.buckets import written_to
from gcl_core.model import Model
from gcl_core.spaces import SPACE


class _FromFeatures(nn.Module):
    """ONNX traces PyTorch alone, so the scaling that NumPy does elsewhere is repeated here."""

    def __init__(self, model: Model, node_type: str) -> None:
        super().__init__()
        self.encoder, self.student, self.from_inputs = model.encoder, model.student, model.from_inputs
        spec = model.preparation
        parts = (nn.Buffer(torch.tensor(part).float()) for part in spec.nodes[node_type].scaler.arrays)
        self.centre, self.spread, self.knee, self.limit = parts
        columns = spec.get_type_columns(node_type)
        self.padding = columns.start, model.encoder.features - columns.stop
        self.flags = nn.Buffer(torch.zeros(model.encoder.features))
        if spec.flags:
            self.flags[spec.get_flag_column(node_type)] = 1

    def forward(self, features: Tensor) -> Tensor:
        bent = torch.where(self.knee > 0, (features / self.knee.clamp(min=1e-30)).asinh(), features)
        scaled = ((bent - self.centre) / self.spread).clamp(-self.limit, self.limit)
        x = F.pad(torch.where(features.isnan(), 0, scaled), self.padding) + self.flags
        if self.encoder.input_scaling == "binary":
            x = (x > 0).float()
        elif self.encoder.input_scaling == "row_sum":
            x = x / x.abs().sum(1, keepdim=True).clamp(min=1e-30)
        return self.from_inputs(x)


def export_onnx(model: Model, file: Path, node_type: str | None = None) -> None:
    """For one type of node: by default the one with the labels."""
    model.check_embeds_features()
    node_type = model.preparation.resolve_feature_type(node_type)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), written_to(file) as draft:
        program = torch.onnx.export(
            _FromFeatures(model, node_type).eval(),
            (torch.zeros(2, model.preparation.nodes[node_type].width),),
            input_names=["features"],
            output_names=["embedding"],
            dynamic_shapes=({0: "nodes"},),
            verbose=False,
        )
        assert program is not None
        program.model.metadata_props[SPACE] = model.space
        draft.write_bytes(program.model_proto.SerializeToString())
