"""The check that embeddings tell nodes apart."""

import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.linalg import sample_indices
from gcl_core.errors import TrainingError

# float32 rounding alone leaves about 1e-14.
MIN_SPREAD = 1e-11
SAMPLE_ROWS = 256


def check_embeddings(z: Tensor) -> None:
    if not z.sum(1).isfinite().all():
        raise TrainingError("Training diverged: some embeddings are not finite. Lower train.lr.")
    # The whole matrix is read only if a sample looks collapsed.
    if len(z) > 1 and all(_spread(rows) < MIN_SPREAD for rows in (z[sample_indices(len(z), SAMPLE_ROWS)], z)):
        raise TrainingError(
            "The embeddings collapsed: every node has the same one. "
            "Check that the features vary, or lower train.lr or train.weight_decay."
        )


def _spread(z: Tensor) -> float:
    return float(F.normalize(z).var(0).sum())
