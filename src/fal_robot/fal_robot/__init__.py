"""The perception and collector nodes of a fleet active learning robot."""
