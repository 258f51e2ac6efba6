"""A call that a provider streams twice runs once. Different calls that share an id all run."""

import json
import re

import pytest

from pi.events import MessageUpdate
from pi.testing import call
from tests.providers.streams import STREAM_BUILDERS, encode_sse
from tests.providers.validation import assert_valid
from tests.providers.vendor import open_vendor_session


def build_stream(api, words):
    """Return a reply with one `bash` call for each word. Every call has the same id, except the one for "other"."""
    calls = [call("bash", command=f"echo {word} >> log") for word in words]
    stream = STREAM_BUILDERS[api](sum(calls[1:], calls[0]))
    if api == "google-generative-ai":
        call_ids = iter(f"call_0_{index}" for index in range(len(words)))
        stream = re.sub(rb'"functionCall": \{', lambda match: match[0] + f'"id": "{next(call_ids)}", '.encode(), stream)
    for index, word in enumerate(words):
        if word != "other":
            stream = re.sub(rb'"(call|toolu)_0_%d"' % index, rb'"\1_0_0"', stream)
    return stream


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a a", "a"),
        ("a b", "a b"),
        ("a b b a", "a b"),
        ("a a other b", "a other b"),
        ("a other other", "a other other"),
    ],
)
async def test_repeated_call_id_runs_each_distinct_call_once(pi, vendor, api, words, expected):
    await open_vendor_session(pi, vendor, api)
    vendor.script += [build_stream(api, words.split())]
    await pi.run("go")
    assert (pi.project / "log").read_text().split() == expected.split()
    call_ids = [result.tool_call_id for result in pi.results]
    assert len({call_id.partition("|")[0] for call_id in call_ids}) == len(call_ids)
    events = [update.assistant_message_event for update in pi.seen(MessageUpdate)]
    starts = [(event.content_index, event.id) for event in events if event.type == "toolcall_start"]
    assert starts == list(enumerate(call_ids))
    assert [(event.content_index, event.tool_call.id) for event in events if event.tool_call] == starts
    assert_valid(vendor.calls[-1])


def format_arguments(word):
    return json.dumps({"command": f"echo {word} >> log"})


@pytest.mark.parametrize("index", [{"index": 0}, {}])
@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([format_arguments("a"), format_arguments("a")], ["a"]),
        ([format_arguments("a"), "", format_arguments("b")], ["a", "b"]),
        (['{"command": "echo {a}', '{b} >> log"}', ""], ["{a}{b}"]),
    ],
)
async def test_completions_repeated_call_header_at_one_index_is_deduplicated(pi, vendor, index, fragments, expected):
    await open_vendor_session(pi, vendor, "openai-completions")
    calls = [index | {"id": "call_0", "function": {"name": "bash", "arguments": fragment}} for fragment in fragments]
    choices = [*({"delta": {"tool_calls": [call_delta]}} for call_delta in calls), {"finish_reason": "tool_calls"}]
    vendor.script += [encode_sse(({"choices": [choice]} for choice in choices), include_names=False)]
    await pi.run("go")
    assert (pi.project / "log").read_text().split() == expected
    assert len(pi.results) == len(expected)
