"""Preparing and running a simulated fleet."""
