import gzip
import ssl
import tracemalloc
import zlib

import pytest
import trustme
from pi_web_access.net import transport

from pi import MASK, Ask, Deny, hookimpl
from tests.plugins.web_access.fake_network import PUBLIC_ADDRESS, create_real_transport
from tests.plugins.web_access.site import Response, Site, build_redirect

TEXT_RESPONSE = Response("hello", "text/plain")
NON_PUBLIC_ADDRESSES = [
    *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"),
    *("255.255.255.255", "192.0.0.8", "::1", "::", "fe80::1", "fc00::1", "fec0::1", "ff0e::1", "::ffff:10.0.0.1"),
    *("::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:a00:1::1", "2001:0:4136:e378:8000:63bf:f5ff:fffe"),
]


async def test_non_public_addresses_are_rejected_as_literals_and_dns_results(web):
    for address in NON_PUBLIC_ADDRESSES:
        web.dns_records["mixed.test"] = [[PUBLIC_ADDRESS, address]]
        literal_url = f"http://[{address}]/" if ":" in address else f"http://{address}/"
        error_text = await web.call_error("fetch_content", urls=[literal_url, "http://mixed.test/"], mode="raw")
        assert error_text.count("not a public address") == 2, error_text
    assert web.requested_urls == []


async def test_public_ipv6_and_embedded_ipv4_addresses_are_allowed(web):
    web.site.serve("/", TEXT_RESPONSE)
    addresses = ["2606:2800:220:1::1", "64:ff9b::5db8:d822", "2002:5db8:d822::1"]
    await web.call_ok("fetch_content", urls=[f"http://[{address}]/" for address in addresses], mode="raw")
    assert sorted(url.host for url in web.requested_urls) == sorted(addresses)


@pytest.mark.parametrize("proxy", [None, "http://proxy.test:3128"])
async def test_alternative_loopback_notations_are_rejected(web, proxy):
    web.configure(proxy=proxy)
    for host in ("localhost", "LOCALHOST.", "app.localhost", "127.1", "2130706433", "0x7f.1", "127.0.0.1."):
        assert "not a public address" in await web.call_error("fetch_content", url=f"http://{host}/", mode="raw")
    assert web.requested_urls == []


async def test_only_valid_http_urls_without_credentials_are_accepted(web):
    for url, expected_message in {
        "ftp://docs.test/a": "Only http",
        "https://me:pw@docs.test/": "user name or a password",
        "https://docs.test:99999/": "no port 99999",
        "https://docs.test/a\nb": "not valid",
        "http://": "Only http",
        "docs.test/guide": "neither an http",
    }.items():
        assert expected_message in await web.call_error("fetch_content", url=url)
    assert web.requested_urls == []


async def test_dns_rebinding_does_not_change_connected_address(web):
    web.dns_records["docs.test"] = [[PUBLIC_ADDRESS], ["127.0.0.1"]]
    assert await web.fetch_text(TEXT_RESPONSE) == "hello"
    assert web.resolved_hosts == ["docs.test"]
    assert [url.host for url in web.requested_urls] == [PUBLIC_ADDRESS]
    assert web.site.requests[0].headers["Host"] == "docs.test"


async def test_next_address_is_tried_when_one_is_unreachable(web):
    web.dns_records["docs.test"] = [["2606:2800:220:1::1", PUBLIC_ADDRESS]]
    web.unreachable_hosts.add("2606:2800:220:1::1")
    assert await web.fetch_text(TEXT_RESPONSE) == "hello"


async def test_certificate_must_match_hostname(web, monkeypatch, tmp_path):
    authority = trustme.CA()
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(tls_context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(transport, "create_transport", create_real_transport)
    web.configure(allowRanges=["127.0.0.1/32"])
    web.dns_records = {"docs.test": [["127.0.0.1"]], "other.test": [["127.0.0.1"]]}
    with Site(tls_context) as tls_site:
        tls_site.serve("/", TEXT_RESPONSE)
        await web.call_ok("fetch_content", url=f"https://docs.test:{tls_site.server_port}/", mode="raw")
        error_text = await web.call_error(
            "fetch_content", url=f"https://other.test:{tls_site.server_port}/", mode="raw"
        )
    assert "CERTIFICATE_VERIFY_FAILED" in error_text
    assert len(tls_site.requests) == 1


@pytest.mark.parametrize(
    "target", ["http://10.0.0.1/", "http://inner.test/", "file:///etc/hosts", "http://a:b@docs.test/"]
)
async def test_redirect_is_checked_before_it_is_followed(web, target):
    web.dns_records["inner.test"] = [["192.168.0.9"]]
    error_text = await web.fetch_error(build_redirect(target), mode="raw")
    assert "Refused" in error_text or "Only http" in error_text
    assert len(web.requested_urls) == 1


async def test_redirects_are_limited_to_five(web):
    for hop in range(1, 7):
        web.site.serve(f"/{hop}", build_redirect(f"/{hop - 1}"))
    web.site.serve("/0", TEXT_RESPONSE)
    result = await web.call_ok("fetch_content", url="https://docs.test/5", mode="raw")
    assert await web.read_stored_text(result, url="https://docs.test/0") == "hello"
    assert "more than 5 times" in await web.call_error("fetch_content", url="https://docs.test/6", mode="raw")


async def test_fake_dns_address_error_suggests_allow_ranges(web):
    web.dns_records["docs.test"] = [["198.18.0.5"]]
    assert "198.18.0.0/15 to `web.allowRanges`" in await web.fetch_error(TEXT_RESPONSE, mode="raw")
    web.configure(allowRanges=["198.18.0.0/15"])
    await web.pi.restart()
    assert await web.fetch_text(TEXT_RESPONSE, mode="raw") == "hello"


async def test_untrusted_project_cannot_set_allow_ranges(web):
    web.pi.trust = False
    web.pi.write(".pi/settings.toml", '[web]\nallowRanges = ["10.0.0.0/8"]')
    assert "not a public address" in await web.call_error("fetch_content", url="http://10.0.0.1/", mode="raw")


async def test_denied_domains_cover_subdomains_redirects_and_special_sites(web):
    web.configure(denyDomains=["*.Bad.test", "https://github.com/", "youtube.com"])
    web.site.serve("/", TEXT_RESPONSE)
    for url in ("https://bad.test./", "https://a.BAD.test/", "https://github.com/o/r", "https://youtu.be/abcdefghijk"):
        assert "denyDomains" in await web.call_error("fetch_content", url=url)
    assert web.requested_urls == []
    assert "denyDomains" in await web.fetch_error(build_redirect("https://bad.test/"))
    await web.call_ok("fetch_content", url="https://notbad.test/")


@pytest.mark.parametrize("setting", ["allowRanges", "denyDomains"])
async def test_invalid_list_setting_is_named_in_error(web, setting):
    web.configure(**{setting: ["not one"]})
    assert f"`web.{setting}` is not valid" in await web.fetch_error(TEXT_RESPONSE)


async def test_configured_proxy_resolves_names(web, monkeypatch):
    monkeypatch.setattr(transport, "create_transport", create_real_transport)
    web.dns_records["docs.test"] = []
    web.configure(proxy=web.site.url)
    web.site.serve("/page", TEXT_RESPONSE)
    await web.call_ok("fetch_content", url="http://docs.test/page", mode="raw")
    assert web.resolved_hosts == []
    assert web.site.requests[0].target == "http://docs.test/page"


async def test_resolvable_hosts_are_checked_behind_environment_proxy(web, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    web.dns_records = {"docs.test": [], "inner.test": [["10.0.0.1"]]}
    assert "not a public address" in await web.call_error("fetch_content", url="https://inner.test/", mode="raw")
    assert await web.fetch_text(TEXT_RESPONSE, mode="raw") == "hello"
    assert web.proxies == ["http://proxy.test:3128"]


async def test_gzip_bomb_stops_at_the_limit_in_bounded_memory(web):
    compressed_body = gzip.compress(bytes(60 * 2**20))
    assert len(compressed_body) < 65_000
    await web.fetch_text(TEXT_RESPONSE, mode="raw")
    tracemalloc.start()
    error_text = await web.fetch_error(
        Response(compressed_body, "text/plain", headers={"Content-Encoding": "gzip"}), mode="raw"
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "larger than 5 MB (`web.maxBodyMB`)" in error_text
    assert peak_bytes < 12 * 2**20


async def test_compressed_body_is_fully_decoded_or_rejected(web):
    text = "".join(f"line {number}\n" for number in range(20_000))
    data = text.encode()
    midpoint = len(text) // 2
    members = gzip.compress(data[:midpoint]) + gzip.compress(data[midpoint:])
    for encoding, body in [
        ("GZIP", members),
        ("deflate", zlib.compress(data)),
        ("deflate", zlib.compress(data, wbits=-15)),
    ]:
        assert (
            await web.fetch_text(Response(body, "text/plain", headers={"Content-Encoding": encoding}), mode="raw")
            == text
        )
    truncated_response = Response(members[:900], "text/plain", headers={"Content-Encoding": "gzip"})
    assert "damaged" in await web.fetch_error(truncated_response, mode="raw")
    assert "unsupported Content-Encoding" in await web.fetch_error(
        Response(b"..", headers={"Content-Encoding": "br"}), mode="raw"
    )


async def test_slow_body_times_out(web):
    def generate_slow_body():
        while not web.site.stopping.wait(0.1):
            yield b"x"

    web.configure(timeoutSeconds=0.5)
    assert "within 0.5 s (`web.timeoutSeconds`)" in await web.fetch_error(
        Response(generate_slow_body(), "text/plain"), mode="raw"
    )


async def test_request_containing_secret_is_not_sent(web):
    @hookimpl
    def pi_secrets():
        return ["hunter2 pass/word"]

    web.pi.use(pi_secrets)
    web.configure(brave={"apiKey": "brave-key-12345"})
    for tool, args in [
        ("fetch_content", {"url": "https://docs.test/?p=hunter2%20pass%2Fword"}),
        ("fetch_content", {"url": "https://docs.test/?p=hunter2+pass/word"}),
        ("fetch_content", {"url": f"https://docs.test/?p={MASK}"}),
        ("fetch_content", {"url": "https://brave-key-12345.docs.test/"}),
        ("web_search", {"queries": ["harmless", "why is hunter2 pass/word refused"]}),
        ("web_search", {"query": "a", "domainFilter": ["brave-key-12345.test"]}),
        ("source_check", {"claim": f"{MASK} is valid"}),
    ]:
        assert "contains a secret" in await web.call_error(tool, **args)
    assert web.resolved_hosts == web.requested_urls == web.ddgs_calls == []


@pytest.mark.parametrize("verdict", [Deny("no"), Ask("sure?")])
async def test_gates_evaluate_redirect_targets(web, verdict):
    @hookimpl
    def pi_tool_call(call):
        return verdict if any("closed.test" in effect.value for effect in call.effects) else None

    web.pi.use(pi_tool_call)
    assert "permissions do not allow" in await web.fetch_error(build_redirect("https://closed.test/"), mode="raw")
    assert len(web.requested_urls) == 1
