"""Responses whose `Content-Type` does not match their body."""

import pytest

from tests.plugins.web_access.site import Response

PAGE = "<html><head><title>T</title></head><body><pre>a &lt; b</pre></body></html>"
PAGE_MARKDOWN = "```\na < b\n```"
NON_HTML_BODIES = {
    "json": '{"type": "List<String>"}',
    "json with a page": f'[\n  {{"html": "<!DOCTYPE html>{PAGE}"}}\n]\n',
    "json string": '"<b>bold</b> &amp; more"',
    "ndjson": '{"type": "Map<K, V>"}\n{"type": "<p>"}\n',
    "jsonp": 'callback({"type": "List<String>"});',
    "plain text": "From: Ann <ann@example.com>\n\n  a < b &amp; c\n",
    "chat log": "<ann> hello\n<bob> use <b> for bold\n",
    "c++": "#include <vector>\n\nint main() {\n    std::vector<int> values;\n}\n",
    "python with a page": f'TEMPLATE = """\n<!DOCTYPE html>\n{PAGE}\n"""\n',
    "php": f"<?php echo $title; ?>\n{PAGE}\n",
    "vue": "<template>\n  <p>{{ title }}</p>\n</template>\n<script>export default {}</script>\n",
    "xml": '<?xml version="1.0"?>\n<!-- feed -->\n<rss><title>T</title><link>https://docs.test/</link></rss>',
    "xml without a declaration": "<project>\n  <version>1.0</version>\n</project>\n",
    "xml with an html root name": '<table><row id="1"><cell>a</cell></row></table>',
    "svg": '<svg xmlns="http://www.w3.org/2000/svg"><title>T</title><path d="M0 0"/></svg>',
    "markdown": f"# Title\n\nUse `List<String>`.\n\n```html\n{PAGE}\n```\n",
    "markdown after a comment": "<!-- generated -->\nUse `List<String>`.\n",
    "markdown after html": '<p align="center"><img src="logo.png"></p>\n\n# Title\n\nUse `List<String>`.\n',
}


@pytest.mark.parametrize("name", NON_HTML_BODIES)
async def test_non_html_served_as_html_is_unchanged(web, name):
    assert await web.fetch_text(Response(NON_HTML_BODIES[name], "text/html")) == NON_HTML_BODIES[name]


async def test_binary_served_as_html_is_refused(web):
    assert "binary file" in await web.fetch_error(Response(b"PK\x03\x04\0\0archive", "text/html"))


async def test_html_with_unusual_start_is_converted(web):
    for body in [
        f"\ufeff\n<!-- build <7> -->\n<!DOCTYPE html>{PAGE}",
        f"<!-- {'license ' * 10_000} -->{PAGE}",
        f'<?xml version="1.0"?>\n{PAGE}',
        "<DIV><PRE>a &lt; b</PRE></DIV>",
        "<div><svg><g><path/><path/><circle/></g></svg><pre>a &lt; b</pre></div>",
        "<!doctype html><app-root><pre>a &lt; b</pre></app-root>",
        f"Deprecated: strlen() in index.php on line 3\n<!DOCTYPE html>\n{PAGE}\n",
    ]:
        assert PAGE_MARKDOWN in await web.fetch_text(Response(body, "text/html"))


async def test_markdown_syntax_inside_pre_does_not_prevent_conversion(web):
    assert await web.fetch_text("<pre>ls\n\n# list &amp; exit\n</pre>") == "```\nls\n\n# list & exit\n```"


async def test_html_document_served_as_another_type_is_converted(web):
    for content_type in ("text/plain", "application/octet-stream", "application/json", "text/xml", "image/png", None):
        web.site.serve("/page", Response(f"<!-- cached -->\n<!DOCTYPE html>{PAGE}", content_type))
        result = await web.call_ok("fetch_content", url="https://docs.test/page")
        assert await web.read_stored_text(result) == PAGE_MARKDOWN
        assert "`mode: raw`" in result.text


async def test_challenge_served_as_json_is_an_error(web):
    challenge = "<!DOCTYPE html><title>Just a moment...</title><p>Checking your browser</p>"
    assert "bot challenge" in await web.fetch_error(Response(challenge, "application/json"))


async def test_html_source_is_unchanged(web):
    assert await web.fetch_text(Response(PAGE, "text/plain"), mode="raw") == PAGE
    assert await web.fetch_text(Response(PAGE, "text/plain", headers={"X-Content-Type-Options": "nosniff"})) == PAGE
    assert await web.fetch_text(Response("<p>A fragment</p>", "text/plain")) == "<p>A fragment</p>"
    web.site.serve("/raw/index.html", Response(PAGE, "text/plain"))
    assert (
        await web.read_stored_text(await web.call_ok("fetch_content", url="https://docs.test/raw/index.html?ref=main"))
        == PAGE
    )


async def test_undeclared_legacy_encoding_is_decoded(web):
    text = "設定の一覧を表示します。これは日本語の文章です。 List<String>"
    assert await web.fetch_text(Response(text.encode("shift_jis"), "text/html")) == text
