"""Subcommands that select, label and train on recorded data."""
