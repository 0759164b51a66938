"""The model registry and the gate."""
