"""OAuth's authorization-code flow for a program on the user's machine (RFC 8252), with PKCE."""

import asyncio
import base64
import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit
lazy import hashlib

from msgspec import Struct

from pi.model.errors import ModelError
from pi.model.http import Http
from pi.types.messages import get_time_ms
from pi.utils.errors import PiError
lazy from pi.types.ui import UI

LOGIN_TIMEOUT_SECONDS = 15 * 60


def _encode_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def open_browser(url: str) -> None:
    """Open `url` in a browser, if this machine has one. The browser is detached from this process and its terminal.

    Raises:
        PiError: If `url` is not an HTTP or HTTPS URL.
    """
    if urlsplit(url).scheme not in ("http", "https"):
        raise PiError(f"Invalid URL {url!r}: expected http:// or https://.")
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        command = ["/bin/sh", "-c", '"$@" >/dev/null 2>&1 &', "-", sys.executable, "-I", "-m", "webbrowser", "-t", url]
        subprocess.run(command, stdin=subprocess.DEVNULL, start_new_session=True, check=False)


class Grant(Struct, frozen=True):
    """An OAuth authorization grant, which `request_tokens` exchanges for tokens."""

    code: str
    """The authorization code."""
    verifier: str
    """The PKCE code verifier."""
    redirect_uri: str
    """The redirect URI of the authorization request."""
    issuer: str | None = None
    """The `iss` of the redirect (RFC 9207), if it had one."""

    @property
    def form(self) -> dict[str, str]:
        """The fields of the token request, except those that identify the client, such as `client_id`."""
        return {
            "grant_type": "authorization_code",
            "code": self.code,
            "code_verifier": self.verifier,
            "redirect_uri": self.redirect_uri,
        }


class BrowserLogin:
    """One OAuth authorization-code flow with PKCE. Inside `async with`, it listens for the redirect on 127.0.0.1.

    Args:
        port: The port to listen on, or 0 for any free port.
        path: The path of the redirect URI.
        host: The host name in the redirect URI, such as `localhost`.
    """

    def __init__(self, port: int = 0, path: str = "/callback", host: str = "127.0.0.1") -> None:
        self._port = port
        self._path = path
        self._host = host
        self._state = _encode_base64url(os.urandom(24))
        self._verifier = _encode_base64url(os.urandom(32))
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.StreamWriter] = set()
        self._redirect_params: asyncio.Future[dict[str, str]] = asyncio.Future()

    async def __aenter__(self) -> Self:
        with contextlib.suppress(OSError):  # If the port is in use, the user can still paste the URL.
            self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", self._port)
            self._port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._server:
            self._server.close()
        for connection in self._connections:  # Browsers open speculative connections.
            connection.close()

    @property
    def redirect_uri(self) -> str:
        """The redirect URI. Inside `async with`, it has the port that was bound."""
        return f"http://{self._host}:{self._port}{self._path}"

    async def authorize(self, endpoint: str, params: Mapping[str, str], ui: UI) -> Grant:
        """Open the authorization page, and wait for the redirect or for the user to paste its URL.

        Args:
            endpoint: The URL of the authorization endpoint.
            params: Query parameters such as `client_id` and `scope`. The redirect URI, state and PKCE ones are added.
            ui: Shows the URL and the input dialog.

        Returns:
            The grant to exchange with `request_tokens`.

        Raises:
            PiError: If the server denies the request, the user cancels, or 15 minutes pass.
        """
        challenge = _encode_base64url(hashlib.sha256(self._verifier.encode()).digest())
        query = {"response_type": "code", **params, "redirect_uri": self.redirect_uri, "state": self._state}
        query |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        url = f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"
        open_browser(url)
        ui.notify(f"Log in with your browser, at:\n{url}")
        if self._server is None:
            ui.notify(f"Port {self._port} is in use, so paste the address that the browser ends at.", "warning")
        prompt_task = asyncio.create_task(self._prompt_for_redirect_url(ui))
        try:
            redirect = await asyncio.wait_for(self._redirect_params, LOGIN_TIMEOUT_SECONDS)
        except TimeoutError:
            raise PiError(f"The login was not finished in {LOGIN_TIMEOUT_SECONDS // 60} minutes.") from None
        finally:
            prompt_task.cancel()
            await asyncio.wait([prompt_task])
        if "code" not in redirect:
            raise PiError(f"The login was refused: {redirect.get('error_description') or redirect['error']}")
        return Grant(redirect["code"], self._verifier, self.redirect_uri, redirect.get("iss"))

    async def _prompt_for_redirect_url(self, ui: UI) -> None:
        title = "Waiting for the browser. If it is on another machine, paste the address that it ends at"
        while ui.available and not self._redirect_params.done():
            pasted_url = await ui.input(title, self.redirect_uri)
            if pasted_url is None and not self._redirect_params.done():
                self._redirect_params.set_exception(PiError("The login was cancelled."))
            elif pasted_url and not self._accept_redirect(pasted_url.strip()):
                ui.notify("That address is not from this login. Paste all of it.", "warning")

    def _accept_redirect(self, url: str) -> bool:
        params = dict(parse_qsl(url.partition("?")[2].partition("#")[0]))
        if self._redirect_params.done() or params.get("state") != self._state or not params.keys() & {"code", "error"}:
            return False
        self._redirect_params.set_result(params)
        return True

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").partition(" ")[2].partition(" ")[0]
            if target.partition("?")[0] == self._path and self._accept_redirect(target):
                status = "200 OK"
                text = "You can close this tab and go back to pi."
            else:
                status = "400 Bad Request"
                text = "This is not the login that pi is waiting for."
            headers = f"Content-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
            writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}".encode())


async def request_tokens(
    http: Http, url: str, form: Mapping[str, str], headers: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Request tokens from an OAuth token endpoint.

    Args:
        http: The HTTP client.
        url: The URL of the token endpoint.
        form: The form fields, such as `Grant.form` plus `client_id`.
        headers: Additional HTTP headers.

    Returns:
        A `Login` with `type` and `access`, and with `refresh` and `expires` if the server sent them.

    Raises:
        ModelError: With the kind `auth` if the server rejects the request; another kind may be temporary. The secrets
            in `form` are redacted from the message.
    """
    try:
        response = await http.request_json(url, form=form, headers=headers)
    except ModelError as error:
        message = str(error)
        for name in form.keys() & {"refresh_token", "code", "code_verifier", "client_secret"}:
            message = message.replace(form[name], f"[{name}]")
        raise ModelError(message, status=error.status, kind="auth" if error.status == 400 else error.kind) from None
    access_token = response.get("access_token") if isinstance(response, dict) else None
    if not isinstance(access_token, str) or not access_token:
        raise ModelError(f"{urlsplit(url).hostname} sent no access token.", kind="auth")
    login: dict[str, Any] = {"type": "oauth", "access": access_token}
    if refresh_token := response.get("refresh_token"):
        login["refresh"] = str(refresh_token)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        login["expires"] = get_time_ms() + int(float(response["expires_in"]) * 1000)
    return login
