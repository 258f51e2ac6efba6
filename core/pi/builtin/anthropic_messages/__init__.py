"""Anthropic's Messages wire format."""

from collections.abc import AsyncIterator

from pi import Api, Auth, Http, ModelError, Part, Request, hookimpl
lazy from pi.builtin.anthropic_messages.body import build_request_body, get_beta_features
lazy from pi.builtin.anthropic_messages.events import EventParser


def _stream_reply(request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    if auth.oauth and "//api.anthropic.com" in request.model.base_url:
        raise ModelError("pi cannot use a Claude subscription. Store an API key with `/login anthropic`.", kind="fatal")
    body = build_request_body(request)
    beta_features = ",".join(get_beta_features(body))
    api_headers = {"anthropic-version": "2023-06-01", "anthropic-beta": beta_features, "x-api-key": auth.key}
    headers = {name: value for name, value in api_headers.items() if value} | {**auth.headers, **request.headers}
    url = f"{request.model.base_url.rstrip('/').removesuffix('/v1')}/v1/messages"
    return http.stream_parts(url, body, headers, EventParser(request.model.cost).parse)


@hookimpl
def pi_providers() -> list[Api]:
    return [Api("anthropic-messages", _stream_reply)]
