"""Operations on a graph and its node tensors: propagation, aggregation, partitioning and k-means."""
