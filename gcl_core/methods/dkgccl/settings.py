"""DKGCCL's settings. docs/methods.md sets each default beside the form that the paper prints."""

from typing import Annotated, Literal

from pydantic import Field

from gcl_core.methods.base import Architecture, Train
from gcl_core.ops.propagation import Normalization
from gcl_core.settings import NonNegative, Positive, Rate, Section, Share

Hops = Annotated[int, Field(ge=0, le=100)]


class DKGCCLArchitecture(Architecture):
    layer_norm: bool = True
    projections: Literal["shared", "separate"] = "shared"


class DKGCCLTrain(DKGCCLArchitecture, Train):
    dropout: Rate = 0.1
    kernel: Literal["linear", "product", "printed_linear"] = "linear"
    alpha: Share = 0.6
    tau: Positive = 0.08
    feature_map: Literal["sigmoid", "relu", "elu"] = "sigmoid"
    coarse: Literal["walk", "adjacency"] = "walk"


class DKGCCLPropagate(Section):
    hops: Hops = 2
    last_hop_only: bool = False
    self_weight: NonNegative = 0.05
    operator: Normalization = "walk"
