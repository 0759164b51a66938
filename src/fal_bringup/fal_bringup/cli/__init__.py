"""The `fal` command."""
