"""Frames, image decoding and image quality checks."""
