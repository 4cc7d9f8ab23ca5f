import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from gcl_core.compute.runtime import Runtime
from gcl_core.ops import kmeans


@pytest.mark.parametrize("seed", range(4))
def test_each_start_ends_where_scikit_learns_does(seed, monkeypatch):
    monkeypatch.setattr(kmeans, "TOLERANCE", 0)
    x, _ = make_blobs(500, 6, centers=7, cluster_std=3, random_state=seed)
    points, runtime = torch.from_numpy(x).float(), Runtime(block_bytes=4096)
    initial_centers = kmeans.choose_initial_centers(points, 7, 3, np.random.default_rng(seed))
    for initial, centers, inertia in zip(
        initial_centers, *kmeans.fit_kmeans(points, initial_centers, runtime), strict=True
    ):
        expected = KMeans(7, init=initial.numpy(), tol=0).fit(x)
        assert float(inertia) == pytest.approx(expected.inertia_, rel=1e-3)
        assert np.mean(kmeans.assign_clusters(points, centers, runtime).numpy() == expected.labels_) > 0.98


def test_initial_centers_cover_separate_groups():
    x, labels = make_blobs(600, 10, centers=12, cluster_std=0.1, random_state=0)
    points = torch.from_numpy(x).float()
    for centers in kmeans.choose_initial_centers(points, 12, 5, np.random.default_rng(0)):
        assert len(set(labels[torch.cdist(centers, points).argmin(1)])) == 12


def test_a_tied_point_counts_once_and_equal_centers_separate():
    points = torch.tensor([[0.0]] * 10 + [[1.0], [-1.0]])
    initial_centers = torch.tensor([[[1.0], [-1.0]], [[1.0], [1.0]]])
    _, inertia = kmeans.fit_kmeans(points, initial_centers, Runtime())
    assert inertia.tolist() == pytest.approx([10 / 11] * 2, rel=1e-4)
