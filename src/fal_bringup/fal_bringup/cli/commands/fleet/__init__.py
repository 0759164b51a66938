"""Subcommands that create, run and inspect a fleet."""
