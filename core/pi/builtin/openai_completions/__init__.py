"""The Chat Completions wire format, which most hosted and local servers implement."""

from collections.abc import AsyncIterator

from pi import Api, Auth, Http, Part, Request, hookimpl
lazy from pi.builtin.openai_completions.body import build_request_body
lazy from pi.builtin.openai_completions.chunks import ChunkParser


def _stream_reply(request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    url = f"{request.model.base_url.rstrip('/')}/chat/completions"
    headers = {**auth.bearer_headers, **request.headers}
    return http.stream_parts(url, build_request_body(request), headers, ChunkParser(request.model).parse)


@hookimpl
def pi_providers() -> list[Api]:
    return [Api("openai-completions", _stream_reply)]
