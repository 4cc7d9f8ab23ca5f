import numpy as np
import pytest
import torch

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.clustering import k_means
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import UNLABELLED


def test_nmi_and_ari_have_their_known_values():
    """Two clear clusters of 40 labelled nodes, each with 30 of one class and 10 of the other."""
    cluster = np.repeat([0, 1], 50)
    labels = np.r_[[0] * 30, [1] * 10, [UNLABELLED] * 20, [1] * 30, [0] * 10]
    z = torch.eye(2)[cluster] + 0.01 * torch.randn(100, 2, generator=torch.Generator().manual_seed(0))
    clustering = k_means(Representation.of("z", z), labels, 2, 3, Runtime())
    assert len(set(zip(cluster, clustering.assignment, strict=True))) == 2
    assert clustering.scores["nmi"] == pytest.approx([1 + 0.75 * np.log2(0.75) + 0.25 * np.log2(0.25)] * 3)
    # Pairs together in both: 960. In each alone: 1,560, of 3,160.
    by_chance = 1560**2 / 3160
    assert clustering.scores["ari"] == pytest.approx([(960 - by_chance) / (1560 - by_chance)] * 3)
