import hashlib
import json
import os
import re
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pi_web_access.text.phrase_search import find_occurrences
from pi_web_access.text.sentences import find_best_sentences

from pi import hookimpl
from tests.plugins.web_access.fake_network import extract_untrusted_text
from tests.plugins.web_access.site import Response, build_json_response


async def store_text(web, text):
    web.site.serve("/page", Response(text, "text/plain; charset=utf-8"))
    return await web.call_ok("fetch_content", url="https://docs.test/page", mode="raw")


async def read_result(web, result, **args):
    return await web.call_ok("get_search_content", responseId=result.details["responseId"], **args)


@pytest.mark.parametrize(
    ("text", "limit"), [("a😀\r\n👩‍👩‍👧é" * 9, 7), ("😀" * 40_000, None), ("\n" * 5000 + "x", None)], ids="abc"
)
async def test_pages_concatenate_to_original_text(web, text, limit):
    result = await store_text(web, text)
    assert await web.read_stored_text(result, limit=limit) == text
    first_page = await read_result(web, result, limit=limit)
    assert (
        f"of {len(text)}. Go on with get_search_content: offset={len(extract_untrusted_text(first_page.text))}]"
        in first_page.text
    )
    assert len(first_page.text.encode()) <= 51_200


async def test_first_page_is_inline_and_reports_next_offset(web):
    web.configure(maxInlineContentChars=10)
    result = await store_text(web, "0123456789abcde")
    assert extract_untrusted_text(result.text) == "0123456789"
    assert "offset=10" in result.text
    assert extract_untrusted_text((await read_result(web, result, offset=10)).text) == "abcde"
    assert "has 15 characters" in await web.call_error(
        "get_search_content", responseId=result.details["responseId"], offset=16
    )


async def test_find_text_overrides_offset_and_limit(web):
    text = "😀" * 1000 + "The Connection\npool (a.b) is shared." + "-" * 1000 + "connection pool"
    result = await store_text(web, text)
    find_result = await read_result(web, result, findText="connection pool", offset=5000, limit=1)
    assert "2 matches (offset 1004; offset 2036)" in find_result.text
    assert text[804:1219] in find_result.text
    assert (
        "1 match (offset 2036)" in (await read_result(web, result, findText="connection pool", findMode="exact")).text
    )
    assert (await read_result(web, result, findText="conection pol", findMode="fuzzy")).details["matches"] == 2
    multi_needle_result = await read_result(web, result, findText=["(a.b)", "a+b"])
    assert "'(a.b)': 1 match (offset 1020)\n'a+b': 0 matches" in multi_needle_result.text


async def test_excerpts_are_bounded_and_all_matches_are_counted(web):
    find_result = await read_result(web, await store_text(web, ("needle" + "." * 900) * 500), findText="needle")
    assert "500 matches" in find_result.text
    assert "Not every match is shown" in find_result.text
    assert 15_000 < len(find_result.text) <= 20_000


@settings(max_examples=60)
@given(st.lists(st.integers(30, 5000), max_size=5), st.sampled_from("İx\n😀"))
def test_fuzzy_search_finds_each_match_once_across_window_boundaries(gaps, filler):
    text = "".join(filler * gap + "retry with backof" for gap in gaps)
    spans = find_occurrences(text, "Retry with backoff", "fuzzy")
    assert len(spans) == len(gaps)
    assert all("retry with backof" in text[start:end] for start, end in spans)


async def test_results_survive_one_day_restart_and_parent_deletion(web):
    pi = web.pi
    result = await store_text(web, "evidence")
    (file,) = pi.agent_dir.rglob("web-*.jsonl")
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.parent.stat().st_mode & 0o777 == 0o700
    os.utime(file, (time.time() - 90_000,) * 2)
    await pi.restart()
    assert await web.read_stored_text(result) == "evidence"
    for _ in range(2):
        parent = pi.session.path
        fork, _ = await pi.session.fork()
        await pi.close()
        shutil.rmtree(parent.with_suffix(".data"))
        await pi.open(fork.path)
        assert await web.read_stored_text(result) == "evidence"
    assert len(web.site.requests) == 1


async def test_log_omits_unshown_text_and_store_omits_secrets(web):
    @hookimpl
    def pi_secrets():
        return ["hunter2-hunter2"]

    web.pi.use(pi_secrets)
    await store_text(web, "x" * 40_000 + "the very end hunter2-hunter2")
    (file,) = web.pi.agent_dir.rglob("web-*.jsonl")
    assert "the very end" not in web.pi.session.path.read_text()
    assert "the very end" in file.read_text()
    assert "hunter2" not in file.read_text()


async def test_oldest_result_expires(web):
    web.configure(storeMaxMB=0.025)
    oldest_result, middle_result, _ = [await store_text(web, letter * 10_000) for letter in "abc"]
    assert "expired" in await web.call_error("get_search_content", responseId=oldest_result.details["responseId"])
    assert await web.read_stored_text(middle_result) == "b" * 10_000
    assert await web.read_stored_text(await store_text(web, "d" * 29_000)) == "d" * 29_000


async def test_unknown_corrupt_and_newer_results_return_specific_errors(web):
    response_id = (await store_text(web, "text")).details["responseId"]
    for invalid_id in ("web-00000000", "../../settings", ""):
        assert f"The latest: {response_id}" in await web.call_error("get_search_content", responseId=invalid_id)
    (file,) = web.pi.agent_dir.rglob("web-*.jsonl")
    for content, expected_message in [('{"version": 1}\n[{"ki', "damaged"), ('{"version": 2}\n', "needs a newer pi")]:
        file.write_text(content)
        assert expected_message in await web.call_error("get_search_content", responseId=response_id)


def serve_hits(web, count, snippet="Nothing to see."):
    web.configure(provider="searxng", searxng={"baseUrl": "https://search.test"})
    web.site.serve(
        "/search",
        lambda request: build_json_response(
            {
                "results": [
                    {"title": "T", "url": f"https://docs.test/{request.params['q'][0]}{index}", "content": snippet}
                    for index in range(count)
                ]
            }
        ),
    )


async def test_passage_offsets_and_hash_match_stored_page(web):
    page = "😀 Intro. A server sends 429 when http.client calls it too often. Other words follow."
    serve_hits(web, 15, "Status 429 is a limit.")
    web.site.serve("/a0", Response(page, "text/plain"))
    result = await web.call_ok(
        "source_check", claim="http.client gets 429", queries=["a", "b"], fetchContent=True, numResults=20
    )
    report = json.loads(await web.read_stored_text(result))
    assert report["status"] == "unclear"
    assert len(report["sources"]) == 20
    assert len(web.site.requests) == 2 + 5
    first_source, second_source = report["sources"][:2]
    assert first_source["sha256"] == hashlib.sha256(page.encode()).hexdigest()
    assert first_source["fetchedAt"]
    assert "HTTP 404" in second_source["error"]
    best_passage, *other_passages = report["passages"]
    assert best_passage["text"] == "A server sends 429 when http.client calls it too often."
    assert (await web.read_stored_text(result, url=first_source["url"]))[
        best_passage["start"] : best_passage["end"]
    ] == best_passage["text"]
    assert best_passage["origin"] == "page"
    assert {passage["origin"] for passage in other_passages} == {"snippet"}


async def test_inline_passages_are_bounded(web):
    serve_hits(web, 20, "The limit " + "goes on " * 100)
    quotes = re.findall(
        r"\(snippet \d+-\d+\) (.*)", (await web.call_ok("source_check", claim="limit", numResults=20)).text
    )
    assert [len(quote) for quote in quotes] == [400] * 10


async def test_no_passage_is_missing_evidence_and_a_failed_search_is_an_error(web):
    serve_hits(web, 2)
    assert (await web.call_ok("source_check", claim="The moon is cheese")).details["status"] == "missing-evidence"
    web.site.serve("/search", Response(status=500))
    assert "HTTP 500" in await web.call_error("source_check", claim="The moon is cheese")


@pytest.mark.parametrize(
    ("claim", "text", "sentence"),
    [
        ("429", "It works. It gives 429. It ends.", "It gives 429."),
        ("长城位于北京", "今天天气很好。长城的一段位于北京市北部。我们走吧！", "长城的一段位于北京市北部。"),
        ("what a.b does", "No. Call a.b first, e.g. at start. Then stop.", "Call a.b first, e.g. at start."),
        ("added in 3.11", "It was added in 3.12. That was added in 3.11 only.", "That was added in 3.11 only."),
        ("pools are shared", "# Pools\nA pool is\nshared by all.\n- pool", "A pool is\nshared by all."),
        ("retry", "See [this](https://x.test/retry). Always retry.", "Always retry."),
        ("Кэш ускоряет", "Нет. Кэш всё ускоряет! Да.", "Кэш всё ускоряет!"),
    ],
)
def test_complete_matching_sentence_is_selected(claim, text, sentence):
    _, start, end = find_best_sentences(text, claim, 3)[0]
    assert text[start:end] == sentence
