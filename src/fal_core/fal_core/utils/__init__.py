"""Utilities for files, text, names, processes and optional imports."""
