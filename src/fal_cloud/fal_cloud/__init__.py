"""The coordinator node, store, labeling queue, training and model registry of a fleet."""
