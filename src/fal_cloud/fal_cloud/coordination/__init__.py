"""Rounds, robots and their sketches."""
