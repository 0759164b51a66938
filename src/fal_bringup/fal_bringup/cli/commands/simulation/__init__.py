"""Subcommands that run a simulation."""
