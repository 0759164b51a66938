"""Uploading, listing and deleting frames."""
