"""Requests to GitHub's REST API: through `gh`, which has the user's credentials, or else directly."""

import contextlib
import os

import httpx

from pi import Context
from pi.utils import JsonDecoder
from pi_web_access.document import FetchError
from pi_web_access.net.client import Client
from pi_web_access.subprocesses import run_program

_API_URL = "https://api.github.com"


async def request_github_api[T](path: str, reply_type: type[T], ctx: Context) -> T:
    try:
        return JsonDecoder(reply_type).decode(await _fetch_api_body(path, ctx))
    except ValueError as error:
        raise FetchError(f"GitHub's response does not match the expected JSON schema: {error}") from None


async def _fetch_api_body(path: str, ctx: Context) -> bytes:
    client = Client(ctx)
    url = httpx.URL(f"{_API_URL}/{path}")
    route = await client.resolve_route(url)
    with contextlib.suppress(FetchError):  # not installed, or not logged in
        arguments = ("api", "--hostname", "github.com", path)
        return await run_program(ctx, "gh", *arguments, env={"GH_PROMPT_DISABLED": "1"}, proxy=route.proxy)
    token = os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN")
    credentials = {"Authorization": f"Bearer {token.strip()}"} if token else None
    response = await client.request(url, headers={"Accept": "application/vnd.github+json"}, credentials=credentials)
    if response.is_success:
        return response.body
    is_rate_limited = response.headers.get("x-ratelimit-remaining") == "0"
    cause = "The rate limit is exhausted." if is_rate_limited else "It may be private, or may not exist."
    raise FetchError(f"GitHub answered {response.status_line}. {cause} Logging in with `gh auth login` may help.")
