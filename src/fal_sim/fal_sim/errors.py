"""The error that a simulation raises, and its stall timeout."""

STALL_TIMEOUT_SECONDS = 900.0


class SimulationError(Exception):
    """A process of the simulation failed, or made no progress for `STALL_TIMEOUT_SECONDS`."""
