"""Validation of outgoing requests: no secrets, no denied domains and no non-public addresses."""

import contextlib
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote, unquote_plus

import httpx

from pi import MASK, Context, PiError
from pi.utils import describe_error
from pi_web_access.document import FetchError
from pi_web_access.net.domains import get_host, is_in_domains, parse_domain
from pi_web_access.settings import WebSettings

Address = IPv4Address | IPv6Address

_IPV4_EMBEDDING_NETWORKS = [ip_network(cidr) for cidr in ("::ffff:0:0/96", "::ffff:0:0:0/96", "::/96", "64:ff9b::/96")]
_NON_PUBLIC_NETWORKS = [
    ip_network(cidr) for cidr in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/32")
]
"""Protocol assignments, 6to4 relays, Azure's host agent and Teredo. Some Python versions treat them as global."""
_GLOBAL_UNICAST = ip_network("2000::/3")
_FAKE_DNS_NETWORK = ip_network("198.18.0.0/15")


def reject_secrets(ctx: Context, field_name: str, *texts: str) -> None:
    """Raise `FetchError` if any of `texts` contains a secret or the mask, literally or percent-encoded."""
    for text in texts:
        if any(MASK in form or ctx.mask(form) != form for form in (text, unquote(text), unquote_plus(text))):
            raise FetchError(f"Refused: the {field_name} contains a secret. Nothing was sent.")


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    """Parse `text`, relative to `base` if set. Raises `FetchError` unless it is an HTTP(S) URL without credentials."""
    try:
        url = base.join(text) if base else httpx.URL(text)
        host = get_host(url)
    except (httpx.InvalidURL, ValueError) as error:
        raise FetchError(f"The URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not host:
        raise FetchError("Only http:// and https:// URLs can be fetched.")
    if url.userinfo:
        raise FetchError("Refused: the URL contains a user name or a password.")
    if not 0 < (url.port or 1) < 2**16:
        raise FetchError(f"The URL is not valid: there is no port {url.port}.")
    return url


def parse_address_literal(host: str) -> Address | None:
    """Return the address if `host` is a literal, including the forms `127.1`, `0x7f000001` and `localhost`."""
    if is_in_domains(host, ["localhost"]):
        return IPv4Address("127.0.0.1")
    with contextlib.suppress(ValueError):
        return ip_address(host)
    with contextlib.suppress(OSError):
        return IPv4Address(socket.inet_aton(host))
    return None


def _unwrap_ipv4(address: Address) -> Address:
    """Return the IPv4 address that is embedded in `address`, or else `address`."""
    if isinstance(address, IPv4Address) or address.is_loopback:
        return address
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        return IPv4Address(int(address) & 0xFFFF_FFFF)
    return address.sixtofour or address


def is_public(address: Address) -> bool:
    address = _unwrap_ipv4(address)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:  # site-local and local NAT64 too
        return False
    return (
        address.is_global
        and not address.is_multicast
        and not any(address in network for network in _NON_PUBLIC_NETWORKS)
    )


class UrlPolicy:
    """Enforces `web.denyDomains`, and allows only addresses that are public or in `web.allowRanges`."""

    def __init__(self, settings: WebSettings) -> None:
        try:
            self._allowed_networks = [ip_network(entry.strip(), strict=False) for entry in settings.allow_ranges]
        except ValueError as error:
            raise FetchError(f"`web.allowRanges` is not valid: {error}. Write ranges like 10.0.0.0/8.") from None
        try:
            self._denied_domains = [parse_domain(entry) for entry in settings.deny_domains]
        except PiError as error:
            raise FetchError(f"`web.denyDomains` is not valid: {describe_error(error)}") from None

    def is_denied(self, host: str) -> bool:
        return is_in_domains(host, self._denied_domains)

    def check_name(self, host: str) -> None:
        if self.is_denied(host):
            raise FetchError(f"Refused: {host} is in `web.denyDomains`.")

    def check_addresses(self, host: str, addresses: Iterable[Address]) -> None:
        for address in addresses:
            if is_public(address) or any(_unwrap_ipv4(address) in network for network in self._allowed_networks):
                continue
            subject = f"{address} is" if host == str(address) else f"{host} is at {address}, which is"
            if address in _FAKE_DNS_NETWORK:
                hint = f"If a VPN's fake DNS gave it, the user can add {_FAKE_DNS_NETWORK} to `web.allowRanges`."
            else:
                hint = "The user can allow it in `web.allowRanges`."
            raise FetchError(f"Refused: {subject} not a public address. {hint}")
