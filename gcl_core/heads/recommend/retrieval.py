"""Retrieving the candidates whose vectors have the largest products with a source's."""

import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime

# Queries x keys x dimension. Above these, an approximate index on the host is faster than comparing all pairs.
MAX_EXACT_PRODUCTS = 10**12
MAX_EXACT_PRODUCTS_ON_GPU = 10**15
INDEX_RECALL = 0.6
TILE_MEGABYTES = 32


class Retriever:
    """Finds `count` keys per query. `queries` are all that will be asked: a sample of them tunes an index."""

    def __init__(self, keys: Tensor, queries: Tensor, count: int, runtime: Runtime) -> None:
        self.count = min(count, len(keys))
        self.runtime = runtime
        self.index = None
        is_exact = len(queries) * keys.numel() <= (MAX_EXACT_PRODUCTS_ON_GPU if runtime.is_gpu else MAX_EXACT_PRODUCTS)
        self.keys = runtime.to_device(keys) if is_exact else keys.cpu()
        if not is_exact:
            from gcl_core.heads.index import Index  # few runs need faiss

            self.index = Index(self.keys.numpy(), queries.cpu().numpy(), count, INDEX_RECALL)

    def search(self, queries: Tensor) -> Tensor:
        """Return the indices of each query's keys, on the device, in any order."""
        if self.index:
            return self.runtime.to_device(self.index.search(queries.cpu().numpy())[1])
        queries = self.runtime.to_device(queries)
        tiles = self.runtime.split_into_tiles(len(queries), len(self.keys), TILE_MEGABYTES)
        return torch.cat([(queries[tile] @ self.keys.T).topk(self.count, sorted=False).indices for tile in tiles])
