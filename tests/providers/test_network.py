"""Proxies and private certificate authorities."""

import ssl
import subprocess

import pytest

from tests.providers.vendor import VendorServer, open_vendor_session, write_provider_config
from tests.support.programs import require_tool


@pytest.fixture(autouse=True)
def clear_network_environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("proxy_source", ["environment", "settings"])
async def test_proxy_is_used_for_remote_but_not_loopback_requests(pi, vendor, monkeypatch, proxy_source):
    if proxy_source == "environment":
        monkeypatch.setenv("HTTP_PROXY", vendor.url)
    else:
        pi.configure(httpProxy=vendor.url)
    provider_config = vendor.build_provider_config("anthropic-messages")
    write_provider_config(pi, remote=provider_config | {"baseUrl": "http://models.invalid"}, loopback=provider_config)
    for model in ("remote/m", "loopback/m"):
        await (await pi.open(model=model)).prompt("go")
    assert [request.target for request in vendor.calls] == ["http://models.invalid/v1/messages", "/v1/messages"]


async def test_private_certificate_authority_requires_ssl_cert_file(pi, monkeypatch):
    certificate = pi.home / "ca.pem"
    key = pi.home / "key.pem"
    command = [
        require_tool("openssl"),
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
    ]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)

    async def get_reply_or_error():
        reply = await (await open_vendor_session(pi, vendor, "openai-responses")).prompt("go")
        await pi.close()
        return reply.error_message or reply.text

    with VendorServer(tls_context) as vendor:
        assert "For a private authority, set SSL_CERT_FILE" in await get_reply_or_error()
        monkeypatch.setenv("SSL_CERT_FILE", str(pi.home / "missing.pem"))
        assert "SSL_CERT_FILE names no PEM certificates" in await get_reply_or_error()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert await get_reply_or_error() == "done"
