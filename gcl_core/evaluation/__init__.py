"""Scoring embeddings without letting test labels choose anything."""
