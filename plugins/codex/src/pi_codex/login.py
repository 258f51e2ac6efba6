"""The ChatGPT OAuth login, with a browser or with a device code."""

import asyncio
import os
from typing import Any

from msgspec import Struct

from pi import UI, BrowserLogin, Grant, Http, Login, ModelError, PiError, request_tokens
from pi.utils import convert_data
from pi_codex.api import get_account_id

CLIENT_PARAMS = {"client_id": "app_EMoamEEZ73f0CkXaXp7hrann"}
REDIRECT_PORT = 1455
DEVICE_TIMEOUT_SECONDS = 15 * 60


class _DeviceCode(Struct):
    """The response that starts a device login. `interval` is the polling interval in seconds."""

    device_auth_id: str
    user_code: str
    interval: float | str = 5


class _DeviceApproval(Struct):
    """The response after the user has entered the device code."""

    authorization_code: str
    code_verifier: str


def _build_auth_url(path: str) -> str:
    return f"{os.environ.get('PI_CODEX_AUTH_URL') or 'https://auth.openai.com'}{path}"


async def log_in_with_browser(ui: UI, http: Http) -> Login:
    params = CLIENT_PARAMS | {
        "scope": "openid profile email offline_access",
        "id_token_add_organizations": "true",
        "codex_cli_simplified_flow": "true",
        "originator": "pi",
    }
    async with BrowserLogin(REDIRECT_PORT, "/auth/callback", "localhost") as browser:
        grant = await browser.authorize(_build_auth_url("/oauth/authorize"), params, ui)
    return await _exchange_grant(grant, http)


async def log_in_with_device_code(ui: UI, http: Http) -> Login:
    try:
        response = await http.request_json(_build_auth_url("/api/accounts/deviceauth/usercode"), CLIENT_PARAMS)
    except ModelError as error:
        raise PiError(f"ChatGPT returned no device code ({error}). Log in with a browser instead.") from None
    device_code = convert_data(response, _DeviceCode, source="ChatGPT's response")
    ui.notify(f"Open {_build_auth_url('/codex/device')} and enter the code {device_code.user_code}")
    try:
        approval_response = await asyncio.wait_for(_poll_for_approval(device_code, http), DEVICE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise PiError(f"The code was not entered in {DEVICE_TIMEOUT_SECONDS // 60} minutes.") from None
    approval = convert_data(approval_response, _DeviceApproval, source="ChatGPT's response")
    return await _exchange_grant(
        Grant(approval.authorization_code, approval.code_verifier, _build_auth_url("/deviceauth/callback")), http
    )


async def _poll_for_approval(device_code: _DeviceCode, http: Http) -> Any:
    request_body = {"device_auth_id": device_code.device_auth_id, "user_code": device_code.user_code}
    while True:
        try:
            return await http.request_json(_build_auth_url("/api/accounts/deviceauth/token"), request_body)
        except ModelError as error:
            if error.status not in (403, 404) and error.kind != "transient":
                raise PiError(f"The login was rejected: {error}") from None
            await asyncio.sleep(max(float(device_code.interval), error.retry_after or 0, 1))


async def _exchange_grant(grant: Grant, http: Http) -> Login:
    login = await request_tokens(http, _build_auth_url("/oauth/token"), grant.form | CLIENT_PARAMS)
    account_id = get_account_id(login["access"])
    if not account_id:
        raise PiError("That login has no ChatGPT account. Log in with one that has a plan.")
    return login | {"accountId": account_id}


async def refresh_login(login: Login, http: Http) -> Login:
    form = {"grant_type": "refresh_token", "refresh_token": login["refresh"]}
    return await request_tokens(http, _build_auth_url("/oauth/token"), form | CLIENT_PARAMS)
