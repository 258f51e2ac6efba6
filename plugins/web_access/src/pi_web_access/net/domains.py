"""Parsing of domain names, and matching of hosts against them."""

import re
from collections.abc import Iterable

import httpx

from pi import PiError


def get_host(url: httpx.URL) -> str:
    """Return the host of `url` in lowercase ASCII, without a trailing dot."""
    return url.raw_host.decode().lower().rstrip(".")


def parse_domain(text: str) -> str:
    """Return the host in `text`, which may be `example.com`, `*.Example.com` or `https://example.com/docs`."""
    authority = re.sub(r"^(\w+://|site:)?(\*?\.)?", "", text.strip())
    try:
        host = get_host(httpx.URL(f"http://{authority}"))
    except httpx.InvalidURL, UnicodeError:
        host = ""
    if not re.fullmatch(r"[\w.:-]+", host):
        raise PiError(f"Invalid domain {text!r}: expected a name such as example.com.")
    return host


def is_in_domains(host: str, domains: Iterable[str]) -> bool:
    return any(host == domain or host.endswith(f".{domain}") for domain in domains)
