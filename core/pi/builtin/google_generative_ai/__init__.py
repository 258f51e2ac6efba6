"""The Gemini API's wire format."""

import contextlib
from collections.abc import AsyncIterator
from urllib.parse import quote

from pi import Api, Auth, Http, ModelError, Part, Request, hookimpl
lazy from pi.builtin.google_generative_ai.body import build_request_body
lazy from pi.builtin.google_generative_ai.chunks import ChunkParser
lazy from pi.builtin.google_generative_ai.rate_limits import to_rate_limit_error


async def _stream_reply(request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    model_name = quote(request.model.id.removeprefix("models/"), safe="")
    url = f"{request.model.base_url.rstrip('/')}/models/{model_name}:streamGenerateContent?alt=sse"
    headers = {**({"x-goog-api-key": auth.key} if auth.key else {}), **auth.headers, **request.headers}
    body = build_request_body(request)
    try:
        async with contextlib.aclosing(http.stream_parts(url, body, headers, ChunkParser().parse)) as parts:
            async for part in parts:
                yield part
    except ModelError as error:
        raise to_rate_limit_error(error) or error from None


@hookimpl
def pi_providers() -> list[Api]:
    return [Api("google-generative-ai", _stream_reply)]
