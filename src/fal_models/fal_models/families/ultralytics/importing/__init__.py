"""Reads an ultralytics `.pt` file without running its code, and extracts its architecture and weights."""
