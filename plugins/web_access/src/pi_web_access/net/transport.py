"""DNS resolution and the HTTP transport: the only functions in this package that open connections."""

import asyncio
import socket
import ssl

import httpx


async def resolve_host(host: str) -> list[str]:
    address_infos = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in address_infos))


def create_transport(ssl_context: ssl.SSLContext, proxy: str | None) -> httpx.AsyncBaseTransport:
    return httpx.AsyncHTTPTransport(verify=ssl_context, proxy=proxy)
