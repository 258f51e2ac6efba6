"""The error types that determine whether to reconnect."""

from pi import PiError


class LoginRequiredError(PiError):
    """The server rejected the credentials. A retry cannot succeed until the user logs in or replaces them."""


class SessionExpiredError(PiError):
    """The server's session expired, so it did not process the request."""
