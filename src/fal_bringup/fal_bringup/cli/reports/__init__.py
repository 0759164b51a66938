"""Formatting of subcommand results for a terminal."""
