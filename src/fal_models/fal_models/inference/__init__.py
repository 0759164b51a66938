"""Inference runtimes and frame scoring."""
