"""Input errors that the HTTP API maps to their own status codes."""

from fal_core.errors import InputError


class NotFoundError(InputError):
    """The frame, robot, round or model does not exist."""


class NotRequestedError(InputError):
    """A robot uploaded a frame that was not requested from it."""


class ConflictError(InputError):
    """Another client changed or leased the resource first."""
