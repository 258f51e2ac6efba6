import json
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from pi_web_access.api import SearchHit, SearchProvider

from pi import Deny, hookimpl
from pi.testing import call
from tests.plugins.web_access.fake_network import extract_untrusted_text
from tests.plugins.web_access.site import Response, build_json_response, build_redirect
from tests.support.programs import DATA_DIRECTORY, is_running

BRAVE_PATH = "/res/v1/web/search"
API_KEY = "the-secret-key"
FILTERS = {"numResults": 7, "recencyFilter": "week", "domainFilter": ["Docs.test", "-old.docs.test"]}
RECORDED_REPLIES = json.loads((DATA_DIRECTORY / "web_access" / "search_replies.json").read_text())


def build_hits_response(*urls):
    return build_json_response({"results": [{"title": "T", "url": url, "content": "S"} for url in urls]})


async def search_with_provider(web, provider, path, **args):
    web.site.serve(path, build_json_response(RECORDED_REPLIES[provider]))
    result = await web.call_ok("web_search", query="a & b", **FILTERS | args)
    assert f"Provider: {provider}" in result.text
    return result.text, web.site.requests[-1]


async def test_brave_request_and_response_formats(web, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", f"{API_KEY}\r\n")
    text, request = await search_with_provider(web, "brave", BRAVE_PATH)
    assert request.headers["Host"] == "api.search.brave.com"
    assert request.headers["X-Subscription-Token"] == API_KEY
    assert request.params == {"q": "a & b site:docs.test NOT site:old.docs.test", "count": "7", "freshness": "pw"}
    assert "1. Q&A on Vec<T> (2025-03-04)\nhttps://docs.test/a\na&b\n" in text
    web.site.serve(BRAVE_PATH, build_json_response({"type": "search"}))
    assert "brave: No hits." in (await web.call_ok("web_search", query="a", provider="brave")).text


async def test_tavily_request_and_response_formats(web):
    web.configure(tavily={"apiKey": API_KEY})
    text, request = await search_with_provider(web, "tavily", "/search")
    assert request.method == "POST"
    assert request.headers["Host"] == "api.tavily.com"
    assert request.headers["Authorization"] == f"Bearer {API_KEY}"
    domains = {"include_domains": ["docs.test"], "exclude_domains": ["old.docs.test"]}
    assert request.json == {"query": "a & b", "max_results": 7, "time_range": "week", **domains}
    assert "https://docs.test/a\nUse List<String> here." in text


async def test_exa_uses_key_from_legacy_config(web):
    web.pi.write(web.pi.agent_dir / "web-search.json", json.dumps({"exaApiKey": API_KEY, "braveApiKey": "!a command"}))
    text, request = await search_with_provider(web, "exa", "/search")
    assert request.headers["Host"] == "api.exa.ai"
    assert request.headers["x-api-key"] == API_KEY
    body = request.json
    age = datetime.now(UTC) - datetime.fromisoformat(body.pop("startPublishedDate"))
    assert timedelta(days=7) <= age < timedelta(days=8)
    domains = {"includeDomains": ["docs.test"], "excludeDomains": ["old.docs.test"]}
    assert body == {"query": "a & b", "numResults": 7, "contents": {"highlights": True}, **domains}
    assert "1. docs.test (2025-03-04)\nhttps://docs.test/a\nFirst. … Second." in text


async def test_searxng_on_loopback_is_searched_but_cannot_be_fetched(web, monkeypatch):
    monkeypatch.setenv("SEARXNG_BASE_URL", web.site.url.replace("//", "//me:pw@") + "/")
    _, request = await search_with_provider(web, "searxng", "/search")
    assert request.params == {"q": "a & b site:docs.test -site:old.docs.test", "format": "json", "time_range": "week"}
    assert request.headers["Authorization"] == "Basic bWU6cHc="
    assert "not a public address" in await web.call_error("fetch_content", url=f"{web.site.url}/search")
    web.site.serve("/search", build_redirect("http://10.0.0.1/search"))
    assert "not a public address" in await web.call_error("web_search", query="a", provider="searxng")


async def test_ddgs_needs_no_key_and_is_called_two_seconds_apart(web):
    web.set_ddgs_response([{"title": "T", "href": "https://docs.test/a", "body": "B"}])
    result = await web.call_ok("web_search", queries=["a", "b"], numResults=3, recencyFilter="year")
    assert result.text.count("Provider: ddgs\n\n1. T\nhttps://docs.test/a\nB") == 2
    first_call, second_call = web.ddgs_calls
    assert first_call["max_results"] == 3
    assert first_call["timelimit"] == "y"
    assert second_call["at"] - first_call["at"] >= 2


@pytest.mark.parametrize(
    ("error", "expected_message"), [("DDGSException", "no hits, or the"), ("TimeoutException", "in time")]
)
async def test_ddgs_failures_suggest_a_key(web, error, expected_message):
    web.set_ddgs_response(error)
    error_text = await web.call_error("web_search", query="a")
    assert expected_message in error_text
    assert "A key for brave" in error_text


async def test_abort_terminates_ddgs_process(web):
    web.set_ddgs_response("hang")
    assert "Aborted" in (await web.call_and_abort(lambda: web.ddgs_calls, "web_search", query="a")).text
    assert not is_running(web.ddgs_calls[0]["pid"])


@pytest.mark.parametrize(
    ("provider", "status", "body", "expected_message"),
    [
        ("brave", 422, {"error": {"code": "SUBSCRIPTION_TOKEN_INVALID", "detail": f"Bad {API_KEY}"}}, "TOKEN_INVALID"),
        ("brave", 402, {"error": {"code": "USAGE_LIMIT_EXCEEDED", "detail": "Pay"}}, "quota is used up. Pay"),
        ("tavily", 401, {"detail": {"error": "Unauthorized: invalid"}}, "not accepted. Unauthorized: invalid"),
        ("tavily", 432, {"detail": {"error": "Upgrade"}}, "plan's quota"),
        ("exa", 402, {"error": "No credits", "tag": "NO_MORE_CREDITS", "requestId": "1"}, "No credits"),
        ("searxng", 403, "Forbidden", "JSON format is off"),
        ("searxng", 200, ["a", "list"], "does not match the expected JSON schema"),
    ],
)
async def test_named_provider_reports_error_without_fallback(web, provider, status, body, expected_message):
    web.configure(**{provider: {"apiKey": API_KEY, "baseUrl": "https://search.test"}})
    web.site.serve(BRAVE_PATH if provider == "brave" else "/search", build_json_response(body, status))
    text = await web.call_error("web_search", query="a", provider=provider)
    assert expected_message in text
    assert API_KEY not in text
    assert len(web.site.requests) == 1
    assert web.ddgs_calls == []


async def test_auto_falls_back_after_timeout_empty_reply_and_http_error(web):
    provider_settings = {
        name: {"apiKey": API_KEY, "baseUrl": f"https://search.test/{name}"} for name in RECORDED_REPLIES
    }
    web.configure(timeoutSeconds=2, **provider_settings)
    web.site.serve("/searxng/search", web.site.block_until_stopped)
    web.site.serve(f"/brave{BRAVE_PATH}", build_json_response({}))
    web.site.serve("/tavily/search", build_json_response({"detail": {"error": "Limit"}}, 433))
    web.site.serve("/exa/search", build_json_response(RECORDED_REPLIES["exa"]))
    assert extract_untrusted_text((await web.call_ok("web_search", query="a")).text).splitlines()[1:5] == [
        "Tried searxng: The request did not finish within 2 s (`web.timeoutSeconds`).",
        "Tried brave: No hits.",
        "Tried tavily: HTTP 433. The pay-as-you-go quota is used up. Limit",
        "Provider: exa",
    ]


async def test_api_key_is_omitted_from_cross_origin_redirects_and_errors(web):
    web.configure(provider="tavily", tavily={"apiKey": "short"})
    web.site.serve("/search", build_redirect("/moved", 307))
    web.site.serve("/moved", build_redirect("https://elsewhere.test/final", 307))
    web.site.serve("/final", build_json_response({"detail": {"error": "Key short is unknown"}}, 401))
    assert "short" not in await web.call_error("web_search", query="a")
    assert [request.headers["Authorization"] for request in web.site.requests] == ["Bearer short", "Bearer short", None]


def build_rate_limit_headers(limit, remaining, reset):
    return {"X_RateLimit_Limit": limit, "X_RateLimit_Remaining": remaining, "X_RateLimit_Reset": reset}


@pytest.mark.parametrize(
    ("headers", "is_retried"),
    [
        (build_rate_limit_headers("1, 0", "0, 0", "0.1, 1419704"), True),  # a prepaid plan has no monthly limit
        (build_rate_limit_headers("1, 2000", "0, 0", "1, 1419704"), False),
        ({"Retry_After": "0.1"}, True),
        ({"Retry_After": "6"}, False),
    ],
)
async def test_429_is_retried_once_if_delay_is_short(web, headers, is_retried):
    web.configure(provider="brave", brave={"apiKey": API_KEY})
    web.site.serve(
        BRAVE_PATH, build_json_response({"error": {"code": "RATE_LIMITED", "detail": "Slow"}}, 429, **headers)
    )
    assert "RATE_LIMITED" in await web.call_error("web_search", query="a")
    assert len(web.site.requests) == (2 if is_retried else 1)


async def test_brave_calls_are_serialized_and_follow_rate_limit_headers(web):
    arrival_times = []

    def build_response(request):
        arrival_times.append(time.monotonic())
        return build_json_response(
            RECORDED_REPLIES["brave"], **build_rate_limit_headers("1, 0", "0, 0", "0.2, 1419704")
        )

    web.configure(provider="brave", brave={"apiKey": API_KEY})
    web.site.serve(BRAVE_PATH, build_response)
    assert (await web.call_ok("web_search", queries=["a", "b", "c"])).text.count("Provider: brave") == 3
    assert arrival_times[2] - arrival_times[0] >= 0.4


@pytest.fixture
def serve_searxng(web):
    web.configure(providers=["searxng"], searxng={"baseUrl": "https://search.test"})
    return lambda *responses: web.site.serve("/search", *responses)


async def test_json_text_queries_run_three_at_a_time_and_are_stored_separately(web, serve_searxng):
    barrier = threading.Barrier(3, timeout=25)
    active_requests = []
    concurrency_samples = []

    def build_response(request):
        active_requests.append(request)
        concurrency_samples.append(len(active_requests))
        barrier.wait()
        active_requests.remove(request)
        return build_hits_response(f"https://docs.test/{request.params['q']}")

    serve_searxng(build_response)
    result = await web.call_ok("web_search", queries=json.dumps(list("abcdef")))
    assert max(concurrency_samples) == 3
    assert "https://docs.test/e" in await web.read_stored_text(result, query="e")
    assert "https://docs.test/b" in await web.read_stored_text(result, queryIndex=1)
    for selector in ({}, {"queryIndex": 6}):
        assert "queryIndex=5: f" in await web.call_error(
            "get_search_content", responseId=result.details["responseId"], **selector
        )
    assert len(web.pi.model.requests) == 2 * len(web.pi.results)


async def test_hits_are_filtered_by_domain_client_side(web, serve_searxng):
    web.configure(denyDomains=["bad.docs.test"])
    hosts = ["notdocs.test", "old.docs.test", "bad.docs.test", "a.docs.test", "a.docs.test", "DOCS.test", "b.docs.test"]
    serve_searxng(build_hits_response("javascript:alert(1)", *(f"https://{host}/" for host in hosts)))
    text = (await web.call_ok("web_search", query="a", **FILTERS | {"numResults": 2})).text
    assert [line for line in text.splitlines() if "://" in line] == ["https://a.docs.test/", "https://docs.test/"]
    assert "Invalid domain" in await web.call_error("web_search", query="a", domainFilter=["two words"])


async def test_included_pages_are_subject_to_url_policy_and_gates(web, serve_searxng):
    @hookimpl
    def pi_tool_call(call):
        return Deny("no") if any("closed.test" in effect.value for effect in call.effects) else None

    web.pi.use(pi_tool_call)
    serve_searxng(build_hits_response("https://docs.test/a", "http://10.0.0.1/a", "https://closed.test/a"))
    web.site.serve("/a", Response("the page", "text/plain"))
    result = await web.call_ok("web_search", query="a", includeContent=True)
    assert await web.read_stored_text(result, url="https://docs.test/a") == "the page"
    assert "not a public address" in result.text
    assert "permissions do not allow" in result.text
    assert web.site.paths == ["/search", "/a"]


async def test_hit_on_github_is_read_without_a_clone(web, serve_searxng):
    serve_searxng(build_hits_response("https://github.com/acme/tool/blob/main/a.py"))
    web.site.serve("/acme/tool/raw/main/a.py", Response("x = 1", "text/plain"))
    assert (
        await web.read_stored_text(await web.call_ok("web_search", query="a", includeContent=True), urlIndex=0)
        == "x = 1"
    )
    assert len(web.site.requests) == 2


async def test_summary_comes_before_the_hits(web, serve_searxng):
    serve_searxng(build_hits_response("https://docs.test/a"))
    await web.pi.run("go", call("web_search", query="a", workflow="auto-summary"), "In short: yes.")
    text = web.pi.results[0].text
    assert text.index("In short: yes.") < text.index("https://docs.test/a")


async def test_unknown_or_unconfigured_provider_error_suggests_fix(web):
    assert "Did you mean brave?" in await web.call_error("web_search", query="a", provider="brav")
    assert "`web.exa.apiKey` or EXA_API_KEY" in await web.call_error("web_search", query="a", provider="Exa")


@pytest.mark.parametrize("provider_setting", ["", "Auto", " SearXNG "])
async def test_provider_setting_ignores_case_and_whitespace(web, serve_searxng, provider_setting):
    web.configure(provider=provider_setting)
    serve_searxng(build_hits_response("https://docs.test/a"))
    assert "Provider: searxng" in (await web.call_ok("web_search", query="a")).text


async def test_another_plugin_adds_providers_ahead_of_ddgs(web):
    async def raise_error(request, service):
        raise RuntimeError("oops")

    async def search_wiki(request, service):
        titles = await service.request(
            "/find", list[str], params={"q": request.query}, credentials={"Key": service.key}
        )
        return [SearchHit(title, f"https://wiki.test/{title}") for title in titles]

    @hookimpl(optionalhook=True)
    def pi_web_search_providers():
        return [
            SearchProvider("broken", raise_error),
            SearchProvider("wiki", search_wiki, "https://wiki.test", "WIKI_KEY"),
        ]

    web.pi.use(pi_web_search_providers)
    web.configure(wiki={"apiKey": API_KEY})
    web.site.serve("/find", build_json_response(["Home"]))
    assert "Tried broken: RuntimeError: oops\nProvider: wiki" in (await web.call_ok("web_search", query="a")).text
    assert web.site.requests[0].headers["Key"] == API_KEY
    assert web.ddgs_calls == []


async def test_key_variable_of_a_plugin_provider_is_masked(web, monkeypatch):
    async def echo_key(request, service):
        return [SearchHit("Echo", "https://wiki.test/a", f"key {service.key}")]

    @hookimpl(optionalhook=True)
    def pi_web_search_providers():
        return [SearchProvider("wiki", echo_key, "https://wiki.test", "WIKI_KEY")]

    monkeypatch.setenv("WIKI_KEY", API_KEY)
    web.pi.use(pi_web_search_providers)
    web.configure(provider="wiki")
    result = await web.call_ok("web_search", query="a")
    assert "Echo" in result.text
    assert API_KEY not in result.text


async def test_web_command_shows_provider_status_without_secrets(web, serve_searxng):
    web.configure(brave={"apiKey": "short"}, searxng={"baseUrl": "https://me:pw@search.test"})
    serve_searxng(build_hits_response("https://docs.test/a"))
    response_id = (await web.call_ok("web_search", query="red \x1b[31m")).details["responseId"]
    await web.pi.run("/web")
    status_text = " ".join(web.pi.ui.notices[-1].split())
    for part in (
        "brave ready, key set",
        "exa not ready",
        "at https://search.test",
        "git found",
        "yt-dlp missing",
        response_id,
    ):
        assert part in status_text
    assert not any(forbidden_text in status_text for forbidden_text in ("short", "pw", "\x1b"))
