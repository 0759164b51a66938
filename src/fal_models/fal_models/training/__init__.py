"""The training loop, the loss head and remote training on Ray."""
