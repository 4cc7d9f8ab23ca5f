"""Users' own graphs, from node and edge tables."""
