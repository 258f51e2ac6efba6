"""Access control. Any web page can reach loopback, so these checks run before all other work."""

import hmac
import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from pi import PiError
from pi_gateway.errors import ApiError
from pi_gateway.server import BindAddress

RequestCheck = Callable[[str, Headers], ApiError | None]
"""Takes a request's path and headers, and returns an error to reject it or `None` to accept it."""


def build_middleware(address: BindAddress, token: str | None, allowed_origins: Iterable[str]) -> list[Middleware]:
    """Return the middleware, outermost first. CORS precedes the token check, because a preflight has no token."""
    origins = [_normalize_origin(text) for text in allowed_origins]
    stack = [Middleware(_CheckMiddleware, partial(_check_origin, origins))]
    if token is None:
        stack.append(
            Middleware(_CheckMiddleware, partial(_check_host, {"localhost", "127.0.0.1", "[::1]", address.host}))
        )
    if origins:
        stack.append(
            Middleware(
                CORSMiddleware,
                allow_origins=origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["retry-after", "x-should-retry"],
            )
        )
    if token is not None:
        stack.append(Middleware(_CheckMiddleware, partial(_check_token, os.fsencode(token))))
    return stack


class _CheckMiddleware:
    """Responds with the error that `check` returns, and otherwise passes the request to `app`."""

    def __init__(self, app: ASGIApp, check: RequestCheck) -> None:
        self._app = app
        self._check = check

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        api_error = self._check(scope["path"], Headers(scope=scope))
        handler = api_error.response if api_error else self._app
        await handler(scope, receive, send)


def _normalize_origin(text: str) -> str:
    """Return the configured origin `text` as a browser would send it. Raises `PiError` if it is not exact."""
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"null|[a-z][a-z0-9+.-]*://[^\s/*?#@]+", origin):
        raise PiError(f"Invalid `gateway.allowedOrigins` {text!r}. List exact origins, such as http://localhost:3000.")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _check_origin(allowed_origins: Collection[str], path: str, headers: Headers) -> ApiError | None:
    origins = headers.getlist("origin")
    if origins:
        is_allowed = all(origin in allowed_origins for origin in origins)
    else:
        is_allowed = all(site == "none" for site in headers.getlist("sec-fetch-site"))
    if is_allowed:
        return None
    message = "Web pages may not call this gateway, unless `gateway.allowedOrigins` lists their origin."
    return ApiError(403, "origin_not_allowed", message)


def _check_host(allowed_hosts: Collection[str], path: str, headers: Headers) -> ApiError | None:
    """Reject DNS rebinding: a page whose domain resolves to loopback still sends that domain as `Host`."""
    if re.sub(r":[0-9]+$", "", headers.get("host", "").lower()) in allowed_hosts:
        return None
    message = f"Without a token, the Host header must be one of {', '.join(sorted(allowed_hosts))}."
    return ApiError(403, "host_not_allowed", message)


def _check_token(token: bytes, path: str, headers: Headers) -> ApiError | None:
    scheme, _, supplied_token = headers.get("authorization", "").partition(" ")
    is_token_valid = hmac.compare_digest(supplied_token.strip().encode("latin-1"), token)
    if path == "/healthz" or (is_token_valid and scheme.lower() == "bearer"):
        return None
    api_error = ApiError(401, "invalid_api_key", "Send the gateway's token as the API key, in a Bearer header.")
    api_error.headers["www-authenticate"] = "Bearer"
    return api_error
