"""The runtimes for NVIDIA GPUs, which need torch."""
