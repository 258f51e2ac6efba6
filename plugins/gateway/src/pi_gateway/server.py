"""The listening socket and the uvicorn server."""

import asyncio
import contextlib
import ipaddress
import resource
import socket
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import uvicorn
from starlette.types import ASGIApp

from pi import PiError
from pi.utils import describe_error

BACKLOG = 2048
OPEN_FILE_LIMIT = 10_240
SHUTDOWN_TIMEOUT_SECONDS = 2


class BindAddress(NamedTuple):
    """A resolved address to listen on."""

    family: socket.AddressFamily
    socket_address: tuple[Any, ...]

    @classmethod
    def resolve(cls, host_name: str, port: int) -> Self:
        """Resolve `host_name` and `port`, preferring IPv4. Raises `PiError` if resolution fails."""
        try:
            address_infos = socket.getaddrinfo(host_name.strip("[]"), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise PiError(f"Cannot resolve --host {host_name!r}: {describe_error(error)}.") from None
        family, *_, socket_address = min(address_infos, key=lambda address_info: address_info[0])
        return cls(family, socket_address)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.socket_address[0]).is_loopback

    @property
    def host(self) -> str:
        """The IP address in URL syntax, with brackets for IPv6."""
        ip = str(self.socket_address[0])
        return f"[{ip}]" if self.family == socket.AF_INET6 else ip


@contextlib.contextmanager
def open_listener(address: BindAddress) -> Iterator[socket.socket]:
    # Unless the protocol is named, asyncio leaves Nagle's algorithm on, and tokens wait for acknowledgements.
    with socket.socket(address.family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address.socket_address)
            listener.listen(BACKLOG)
        except OSError as error:
            endpoint = f"{address.host}:{address.socket_address[1]}"
            raise PiError(
                f"Cannot listen on {endpoint}: {describe_error(error)}. Choose another --port or --host."
            ) from None
        yield listener


class _Server(uvicorn.Server):
    """A uvicorn server that installs no signal handlers."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signal handling to pi, which cancels the command."""
        yield


async def serve_until_cancelled(app: ASGIApp, listener: socket.socket, cancel_requests: Callable[[], None]) -> None:
    _raise_open_file_limit()
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
    )
    server = _Server(config)
    serve_task = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serve_task)
    finally:
        server.should_exit = True
        cancel_requests()
        await asyncio.wait([serve_task], timeout=SHUTDOWN_TIMEOUT_SECONDS)
        for connection in list(server.server_state.connections):  # clients that neither read nor finish their request
            connection.transport.abort()
        await serve_task


def _raise_open_file_limit() -> None:
    """Raise the soft `RLIMIT_NOFILE`: each stream uses two sockets, and the macOS default is 256."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < OPEN_FILE_LIMIT:
        new_limit = OPEN_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(OPEN_FILE_LIMIT, hard_limit)
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
