"""The robot's HTTP connection to the cloud."""
