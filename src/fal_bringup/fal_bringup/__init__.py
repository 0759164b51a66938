"""The fal command and the process plan of a fleet."""
