"""GTCA: a GCN and a NodeFormer, contrasted on the positives that both of them and the topology agree on."""

from gcl_core.methods.gtca.encoder import TwoViews as build
from gcl_core.methods.gtca.encoder import embed
from gcl_core.methods.gtca.training import fit

__all__ = ["build", "embed", "fit"]
