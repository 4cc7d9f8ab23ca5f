"""Using a trained model and its embeddings."""
