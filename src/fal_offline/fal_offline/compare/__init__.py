"""`fal compare`: policies compared on the same streams, initial labels and training schedule."""
