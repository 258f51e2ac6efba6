"""End-to-end tests of the `pi` command. One loopback server acts as the site, the search service and the proxy."""

import json
import re

from pi.testing import call
from tests.plugins.web_access.fake_network import extract_untrusted_text
from tests.plugins.web_access.site import Response, build_json_response, build_pdf, build_slow_pdf
from tests.support.programs import commit_all
from tests.support.terminal import ESCAPE, Terminal, encode_ctrl_key

GUIDE_HTML = (
    "<title>Guide</title><main><pre>pool.close()</pre>" + "<p>Filler.</p>" * 4000 + "<p>The pool holds 10 sockets.</p>"
)


def get_tool_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def build_read_call(**args):
    """Return a scripted reply that calls `get_search_content` with the `responseId` of the third tool result."""
    return lambda request: call("get_search_content", responseId=get_tool_results(request)[2].split()[-1], **args)


def test_research_results_are_readable_after_resume(cli, site):
    origin = cli.root / "github" / "acme" / "pool.git"
    origin.mkdir(parents=True)
    (origin / "README.md").write_text("A pool of sockets.")
    commit_all(origin)
    cli.write(cli.home / ".gitconfig", f'[url "file://{cli.root}/github/"]\ninsteadOf = https://github.com/\n')
    cli.env = {name: value for name, value in cli.env.items() if not name.startswith(("GH_", "GITHUB_"))}
    searxng = {"baseUrl": site.url}
    cli.configure(web={"provider": "searxng", "searxng": searxng, "proxy": site.url, "allowRanges": ["127.0.0.1"]})
    site.serve(
        "/search",
        build_json_response({"results": [{"title": "Guide", "url": f"{site.url}/guide", "content": "On pools."}]}),
    )
    site.serve("/guide", GUIDE_HTML)
    site.serve("/paper", Response(build_pdf("Pools considered useful"), "application/pdf"))
    cli.expect_success("install", "web_access")

    model = cli.serve_model(
        call("web_enable"),
        call("web_search", queries=["pool size", "pool close"]),
        call("fetch_content", urls=[f"{site.url}/guide", f"{site.url}/paper", "https://github.com/acme/pool"]),
        build_read_call(urlIndex=0, offset=30_000),
        build_read_call(findText="10 sockets"),
        call("source_check", claim="The pool has 10 sockets", fetchContent=True),
    )
    cli.expect_success("-p", "Research the pool")
    _, search_output, fetch_output, page_output, find_output, check_output = get_tool_results(model.requests[-1])
    assert search_output.count("Provider: searxng") == 2
    for part in ("```\npool.close()\n```", "--- Page 1 ---\nPools considered useful", "A pool of sockets."):
        assert part in fetch_output
    assert extract_untrusted_text(page_output).endswith("The pool holds 10 sockets.")
    assert "1 match (urlIndex=0, offset 36037)" in find_output
    assert re.search(r"\[1\.1\] \(page 36022-36048\) The pool holds 10 sockets\.", check_output)
    web_tools = [tool_schema for tool_schema in model.requests[0]["tools"] if "web" in tool_schema["function"]["name"]]
    assert len(json.dumps(web_tools, separators=(",", ":"))) < 300

    request_count = len(site.requests)
    model = cli.serve_model(build_read_call(url=f"{site.url}/paper"))
    cli.expect_success("-c", "-p", "What did the paper say?")
    assert extract_untrusted_text(get_tool_results(model.requests[-1])[-1]) == "--- Page 1 ---\nPools considered useful"
    assert len(site.requests) == request_count


def test_session_without_web_calls_imports_no_web_library(cli):
    cli.expect_success("install", "web_access")
    cli.serve_model()
    import_log = cli.expect_success("-p", "go", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "pi_web_access.tools" in import_log
    assert not re.search(
        r"trafilatura|markdownify|lxml|pypdf|ddgs|rapidfuzz|w3lib|pi_web_access\.(net|calls)", import_log
    )


def test_terminal_escapes_page_text_and_accepts_input_during_pdf_parsing(cli, site):
    cli.configure(web={"activation": "always", "allowRanges": ["127.0.0.1"], "timeoutSeconds": 200})
    site.serve("/notes", Response("Plain \x1b]0;renamed\x07 words", "text/plain"))
    site.serve("/endless", build_slow_pdf())
    cli.expect_success("install", "web_access")
    cli.serve_model(call("fetch_content", url=f"{site.url}/notes"), call("fetch_content", url=f"{site.url}/endless"))
    terminal = Terminal(cli)
    terminal.submit("go")
    terminal.expect("/notes: 24 characters.")
    terminal.wait_until(lambda: "/endless" in site.paths)
    terminal.send("still typing")
    terminal.expect("still typing")
    terminal.send(ESCAPE)
    terminal.expect("Aborted")
    terminal.send(encode_ctrl_key("o"))
    terminal.expect("Plain")
    assert terminal.screen.title != "renamed"
