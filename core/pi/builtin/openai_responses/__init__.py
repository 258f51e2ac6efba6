"""OpenAI's Responses wire format."""

from collections.abc import AsyncIterator

from pi import Api, Auth, Http, Part, Request, hookimpl
lazy from pi.builtin.openai_responses.body import build_request_body
lazy from pi.builtin.openai_responses.events import EventParser


def _stream_reply(request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    url = f"{request.model.base_url.rstrip('/')}/responses"
    headers = {**auth.bearer_headers, **request.headers}
    return http.stream_parts(url, build_request_body(request), headers, EventParser(request).parse)


@hookimpl
def pi_providers() -> list[Api]:
    return [Api("openai-responses", _stream_reply)]
