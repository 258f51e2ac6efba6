"""The `openai-codex-responses` API: the Responses API with another URL and additional headers and fields."""

import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator

from pi import AssistantMessage, Auth, Host, Http, ModelError, Part, Request, replace

API_NAME = "openai-codex-responses"
BASE_URL = "https://chatgpt.com/backend-api"
SENDER = "codex"
"""Marks the messages that carry this plugin's items."""
_DEFAULT_INSTRUCTIONS = "Answer the user."
"""The server rejects a request without `instructions`."""
_COMPAT = {
    "reportsServiceTier": False,  # it reports the default tier even when it used and billed a faster one
    "supportsLongCacheRetention": False,
    "supportsMaxOutputTokens": False,
}


async def stream_response(host: Host, request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
    parts = host.models.api("openai-responses").stream(_to_responses_request(request, auth), auth, http)
    try:
        async with contextlib.aclosing(parts):  # type: ignore[type-var]
            async for part in parts:
                yield part
    except ModelError as error:
        raise _add_reset_time(error) from None


def _to_responses_request(request: Request, auth: Auth) -> Request:
    model = request.model
    session_id = request.session_id
    has_compaction_items = any(
        isinstance(message, AssistantMessage) and message.sender == SENDER for message in request.messages
    )
    headers = {
        "chatgpt-account-id": get_account_id(auth.key or ""),
        "originator": "pi",
        "OpenAI-Beta": "responses=experimental",
        "session-id": session_id,
        "x-client-request-id": session_id,
        "x-codex-beta-features": "remote_compaction_v2" if has_compaction_items else None,
    }
    fields = {
        "instructions": request.system or _DEFAULT_INSTRUCTIONS,
        "text": {"verbosity": "low"},
        "parallel_tool_calls": True,
    }
    if request.tool_choice == "auto":
        fields["tool_choice"] = "auto"
    base_url = model.base_url.rstrip("/").removesuffix("/responses").removesuffix("/codex")
    compat = _COMPAT | model.compat
    return replace(
        request,
        model=replace(
            model, base_url=f"{base_url}/codex", compat=compat, sampling_params=fields | model.sampling_params
        ),
        system="",
        temperature=None,
        headers={**{name: value for name, value in headers.items() if value}, **auth.headers, **request.headers},
    )


def get_account_id(token: str) -> str | None:
    """Return the ChatGPT account id in the claims of the access `token`, or `None` if it has none."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return str(claims["https://api.openai.com/auth"]["chatgpt_account_id"])
    except LookupError, TypeError, ValueError:
        return None


def _add_reset_time(error: ModelError) -> ModelError:
    details = error.details if isinstance(error.details, dict) else {}
    resets_at = details.get("resets_at")
    if error.kind != "quota" or not isinstance(resets_at, int | float):
        return error
    plan_name = f"ChatGPT {str(details.get('plan_type') or '').title()}".strip()
    reset_time = time.strftime("%a %d %b at %H:%M", time.localtime(resets_at))
    return ModelError(
        f"The usage limit of your {plan_name} plan is reached. It resets on {reset_time}.",
        status=error.status,
        kind="quota",
    )
