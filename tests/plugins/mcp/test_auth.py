import base64
import subprocess
import sys

import pytest

from pi import MASK, PiError
from tests.plugins.mcp.protected_server import ProtectedServer
from tests.plugins.mcp.servers import write_mcp_config
from tests.support.programs import find_free_port

EXPECTED_RESULT = f'Bearer {MASK}\n{{"id":7,"admin":false}}'


@pytest.fixture
def server():
    with ProtectedServer() as protected_server:
        yield protected_server


@pytest.fixture
def browser(tmp_path):
    """A `$BROWSER` script that follows the authorization redirect immediately."""
    script = tmp_path / "browser"
    script.write_text(
        f"#!{sys.executable}\nimport sys, urllib.request as u\nu.build_opener(u.ProxyHandler({{}})).open(sys.argv[1])\n"
    )
    script.chmod(0o755)
    return str(script)


@pytest.fixture
def pi(pi, browser, monkeypatch):
    monkeypatch.setenv("BROWSER", browser)
    pi.ui.available = False
    return pi


async def call_whoami(pi):
    return (await pi.call("mcp", tool="s_whoami")).text


async def test_login_token_refresh_scope_escalation_and_logout(pi, server):
    write_mcp_config(pi, s={"url": server.url})
    assert "/mcp login s" in await call_whoami(pi)
    assert (await pi.call("mcp")).text.splitlines()[0] == "s: needs login"
    assert server.registrations == []

    await pi.run("/mcp login s")
    assert await call_whoami(pi) == EXPECTED_RESULT
    assert server.registrations[0]["redirect_uris"] == [server.authorization_params["redirect_uri"]]
    assert server.authorization_params["scope"] == "read"
    assert server.authorization_params["resource"] == server.url
    login_file = pi.agent_dir / "mcp-logins.json"
    assert login_file.stat().st_mode & 0o777 == 0o600

    await pi.restart()
    assert "access-token" not in (await pi.call("read", path=str(login_file))).text
    server.accepted_token = None
    assert await call_whoami(pi) == EXPECTED_RESULT
    assert [grant["grant_type"] for grant in server.grants] == ["authorization_code", "refresh_token"]

    server.required_scope = "write"
    assert "needs a login" in await call_whoami(pi)
    await pi.run("/mcp login s")
    assert server.authorization_params["scope"] == "write read"
    assert await call_whoami(pi) == EXPECTED_RESULT

    await pi.run("/mcp logout s")
    assert "needs a login" in await call_whoami(pi)
    assert "access-token" not in login_file.read_text()


async def test_preregistered_client_skips_dynamic_registration(pi, server):
    oauth = {
        "clientId": "mine",
        "clientSecret": "!echo client-secret",
        "scope": "read x",
        "callbackPort": find_free_port(),
    }
    write_mcp_config(pi, s={"url": server.url, "auth": "oauth", "oauth": oauth})
    await pi.run("/mcp login s")
    assert server.registrations == []
    assert server.authorization_params["scope"] == "read x"
    assert server.authorization_params["redirect_uri"] == f"http://127.0.0.1:{oauth['callbackPort']}/callback"
    assert base64.b64decode(server.grants[0]["basic"].split()[1]) == b"mine:client-secret"
    server.accepted_token = None
    server.issued_count = 99
    assert "needs a login" in await call_whoami(pi)


@pytest.mark.parametrize(("field", "message"), [("resource", "not its own address"), ("issuer", "did not come from")])
async def test_mismatched_resource_or_issuer_is_rejected(pi, server, field, message):
    setattr(server, field, f"{server.origin}/other")
    write_mcp_config(pi, s={"url": server.url})
    with pytest.raises(PiError, match=message):
        await pi.run("/mcp login s")
    assert server.grants == []


@pytest.mark.parametrize(
    "auth_fields",
    [
        {"bearerToken": "fixed-token"},
        {"auth": "bearer", "bearerTokenEnv": "FIXED"},
        {"headers": {"Authorization": "Bearer ${FIXED}"}},
        {"auth": {"provider": "corp"}},
    ],
)
async def test_static_credentials_are_sent_only_to_their_configured_url(pi, server, monkeypatch, auth_fields):
    monkeypatch.setenv("FIXED", "fixed-token")
    provider = '{"baseUrl": "http://localhost", "api": "scripted", "apiKey": "$FIXED", "models": [{"id": "c"}]}'
    pi.write(pi.agent_dir / "models.json", f'{{"providers": {{"corp": {provider}}}}}')
    pi.configure(defaultProvider="scripted", defaultModel="m1")
    server.accepted_token = "fixed-token"
    write_mcp_config(pi, s={"url": server.url, **auth_fields})
    assert await call_whoami(pi) == EXPECTED_RESULT
    server.session_id += 1
    assert await call_whoami(pi) == EXPECTED_RESULT
    server.accepted_token = "another"
    assert "refused the configured credentials" in await call_whoami(pi)

    write_mcp_config(pi, ".pi/mcp.json", s={"url": f"{server.url}?moved"})
    await pi.restart()
    server.authorizations.clear()
    await call_whoami(pi)
    assert server.authorizations == [None]


def test_login_from_the_command_line(cli, server, browser):
    cli.expect_success("install", "mcp")
    cli.write(cli.agent_dir / "mcp.json", {"mcpServers": {"s": {"url": server.url}}})
    login_process = cli.start("mcp", "login", "s", env={"BROWSER": browser}, stdin=subprocess.PIPE)
    assert login_process.stdout.read() == b"Logged in to s.\n"
    assert login_process.wait() == 0
    assert cli.expect_success("mcp", "list").stdout.startswith("s: connected, 1 tool\n")
    assert cli.expect_success("mcp", "logout", "s").stdout == "Logged out of s.\n"
