"""Synchronization of the labeling queue with a Label Studio project."""
