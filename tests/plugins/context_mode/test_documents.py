import time

import pytest

from pi import CustomMessage
from pi.testing import call
from tests.support.loopback import LoopbackServer, QuietHandler

FENCE = "```sh\n# not a heading\n" + "".join(f"run step {index}\n\n" for index in range(300)) + "```"
GUIDE = f"# Guide\nWelcome.\n\n## Install\nUse the wheel.\n\n{FENCE}\n\n## Remove\nDelete the folder.\n# Other\nMore.\n"


async def search_index(pi, query, **options):
    return (await pi.call("ctx_search", queries=[query], **options)).text


@pytest.mark.parametrize(
    "file_bytes", [GUIDE.encode(), GUIDE.replace("\n", "\r\n").encode("utf-8-sig"), GUIDE.encode("utf-16")]
)
async def test_markdown_is_split_at_headings_but_not_inside_fences(pi, file_bytes):
    pi.write("GUIDE.MD", file_bytes)
    await pi.call("ctx_index", path="GUIDE.MD")
    assert (await search_index(pi, "deleting")).endswith(
        "[GUIDE.MD, Guide > Remove, line 611]\n## Remove\nDelete the folder."
    )
    assert FENCE in await search_index(pi, "step 250")
    assert "[GUIDE.MD, Other, line 613]" in await search_index(pi, "more")


async def test_reindexing_source_replaces_its_chunks(pi):
    await pi.call("ctx_index", content="The limit is seventeen.", source="limits")
    await pi.call("ctx_index", content="The limit is unrelated.", source="limits elsewhere")
    await pi.call("ctx_index", content="The limit is forty.", source="limits")
    assert "No section matches" in await search_index(pi, "seventeen")
    assert await search_index(pi, "limit", source="limits") == "## limit\n\n[limits, line 1]\nThe limit is forty."
    assert "unrelated" in await search_index(pi, "limit", source="ELSE")
    assert "The newest are: limits, limits elsewhere" in await search_index(pi, "limit", source="nowhere")


async def test_results_are_bounded_and_not_repeated(pi):
    await pi.call("ctx_index", content="".join(f"# Part {index}\n{'apple pie ' * 140}\n" for index in range(60)))
    text = (await pi.call("ctx_search", queries=["apple", "pie"], limit=20)).text
    assert text.count("line ") == 40
    assert text.count("is shown above") == 20
    assert len(text) < 24_000


async def test_index_is_per_project_and_expires_after_14_days(pi, tmp_path, monkeypatch):
    await pi.call("ctx_index", content="The port is 8080.")
    await pi.open(cwd=tmp_path)
    assert "Nothing is indexed" in await search_index(pi, "port")
    await pi.open()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 13.9 * 86_400)
    assert "8080" in await search_index(pi, "port")
    monkeypatch.setattr(time, "time", lambda: now + 14.1 * 86_400)
    assert "Nothing is indexed" in await search_index(pi, "port")


async def test_doctor_and_purge_handle_valid_and_corrupt_index(pi):
    await pi.call("ctx_index", content="The port is 8080.")
    assert "valid, 1 source," in (await pi.call("ctx_doctor")).text
    assert (await pi.call("ctx_purge", confirm=False)).is_error
    pi.ui.answer(False, True)
    await pi.run("/ctx-purge")
    assert "Sources indexed for this project: 1" in (await pi.call("ctx_stats")).text
    await pi.run("/ctx-purge")
    assert list(pi.agent_dir.glob("projects/*/context_mode/index.db")) == []

    await pi.call("ctx_index", content="The port is 8080.")
    next(pi.agent_dir.glob("projects/*/context_mode/index.db")).write_bytes(b"?" * 9000)
    await pi.run("/ctx-doctor")
    assert "has to be indexed again" in pi.ui.notices[-2]
    assert "valid, 0 sources" in pi.ui.notices[-1]


@pytest.fixture
def page_url():
    """The URL of a page whose text contains its request count."""

    class ManualHandler(QuietHandler):
        """Serves a Markdown page and counts the requests."""

        request_count = 0

        def do_GET(self):
            ManualHandler.request_count += 1
            body = (
                f"# Manual\n{'Some words. ' * 400}\n## Limits\nThis is edition{ManualHandler.request_count}.".encode()
            )
            self.send_response(200)
            self.send_header("Content-Type", "text/markdown")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with LoopbackServer(ManualHandler) as server:
        yield f"{server.origin}/manual"


async def test_page_is_indexed_cached_and_marked_as_untrusted(pi, page_url, monkeypatch):
    async def fetch_edition(url=page_url, **options):
        result = await pi.call("ctx_fetch_and_index", url=url, source="manual", **options)
        assert not result.is_error, result.text
        assert len(result.text) < 1600
        return int((await search_index(pi, "limits")).split("edition")[1][0])

    pi.configure(web={"allowRanges": ["127.0.0.1/32"]})
    assert await fetch_edition() == 1
    assert await fetch_edition() == 1
    assert await fetch_edition(force=True) == 2
    assert await fetch_edition(ttl=0) == 3
    assert await fetch_edition(f"{page_url}?page=2") == 4
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 25 * 3600)
    assert await fetch_edition(f"{page_url}?page=2") == 5
    trusted_text, untrusted_text = (await search_index(pi, "limits")).split("<untrusted-")
    assert "Manual > Limits" not in trusted_text
    assert "Manual > Limits" in untrusted_text


async def test_fetch_of_loopback_url_requires_allow_ranges(pi, page_url):
    result = await pi.call("ctx_fetch_and_index", url=page_url)
    assert result.is_error
    assert "allowRanges" in result.text


def get_summaries(pi):
    return [message.text for message in pi.session.messages if isinstance(message, CustomMessage)]


async def run_sample_calls(pi):
    await pi.call("write", path="cart.py", content="x = 1")
    await pi.call("edit", path="gone.py", oldText="a", newText="b")
    await pi.call("bash", command="test -e fixed")
    await pi.call("bash", command="echo 'TypeError: no price'; echo bye; exit 1")
    await pi.call("ctx_index", content="word " * 4000, source="manual")
    pi.write("fixed", "")
    await pi.call("bash", command="test -e fixed")


@pytest.mark.parametrize("trigger", ["compact", "resume", "both"])
async def test_one_summary_is_sent_after_compaction_or_resume(pi, trigger):
    await run_sample_calls(pi)
    assert get_summaries(pi) == []
    if trigger != "compact":
        await pi.restart()
    if trigger != "resume":
        await pi.session.compact()
    await pi.run()
    (summary,) = get_summaries(pi)
    assert "Edited files:\n- cart.py\nErrors not seen fixed:\n- echo " in summary
    assert "→ TypeError: no price\n- gone.py → " in summary
    assert summary.endswith("Indexed for ctx_search:\n- manual")
    assert "test -e" not in summary
    assert "TypeError: no price\\n- gone.py" in pi.model.sent

    await pi.restart()
    await pi.run()
    assert get_summaries(pi) == [summary]


async def test_summary_is_at_most_2_kb_and_keeps_newest_items(pi):
    writes = [call("write", path=f"目录/文件{index}.py", content="x") for index in range(150)]
    await pi.run("go", sum(writes[1:], writes[0]))
    await pi.restart()
    await pi.run()
    (summary,) = get_summaries(pi)
    assert 1800 < len(summary.encode()) <= 2048
    assert "文件149.py" in summary
    assert summary.endswith(" older")


@pytest.mark.parametrize("is_disabled", [False, True], ids=["empty", "disabled"])
async def test_empty_or_disabled_summary_is_not_sent(pi, is_disabled):
    pi.configure(contextMode={"continuity": not is_disabled})
    await (run_sample_calls(pi) if is_disabled else pi.run())
    await pi.restart()
    await pi.run()
    assert get_summaries(pi) == []
