"""The graph: its topology, its feature specification, its splits, and its copy on a device."""
