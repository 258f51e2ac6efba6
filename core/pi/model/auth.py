"""The resolved credentials of one request."""

from collections.abc import Mapping

from msgspec import Struct


class Auth(Struct, frozen=True):
    """The key and headers that authenticate a request, with variables and commands already resolved."""

    key: str | None = None
    """The API key or OAuth access token, or `None` if the provider has none."""
    headers: Mapping[str, str] = {}
    """The provider's and the model's configured headers."""
    source: str = ""
    """The file, flag or variable that supplied `key`, for error messages."""
    oauth: bool = False
    """Whether `key` is an OAuth access token."""

    @property
    def bearer_headers(self) -> dict[str, str]:
        """`headers`, plus `Authorization: Bearer` with `key` if there is a key and no header of that name."""
        if not self.key:
            return dict(self.headers)
        return {"Authorization": f"Bearer {self.key}", **self.headers}
