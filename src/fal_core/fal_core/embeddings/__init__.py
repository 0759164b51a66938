"""Frame embeddings: projection, quantization and nearest-neighbor search."""
