"""The stream stage on a robot, and its disk cache."""
