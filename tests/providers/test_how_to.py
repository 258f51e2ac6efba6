"""The programs in docs/writing-providers.md, run against a loopback server."""

import subprocess
import sys

import pytest

from pi import PiError
from tests.providers.streams import encode_sse
from tests.providers.vendor import ScriptedResponse, build_error_response, read_stored_logins, write_provider_config
from tests.support.manual import read_code_blocks

PROGRAMS = {block.title: block.text for block in read_code_blocks("writing-providers.md")}
KEY = "acme-key-0123456789abcdef"
END_EVENT = {"type": "end", "input_tokens": 12, "output_tokens": 3}


def load_program(pi, vendor, file_name):
    """Load a program as a plugin, and point its provider at `vendor`."""
    pi.use(pi.write(pi.home / file_name, PROGRAMS[file_name]))
    write_provider_config(pi, acme={"baseUrl": vendor.url})


def script_generate_endpoint(vendor, *streams):
    """Answer each request to `/generate` with the next list of events in `streams`."""
    bodies = iter(map(encode_sse, streams))
    vendor.routes["/generate"] = lambda request: next(bodies)


def test_every_code_block_is_a_tested_program():
    assert [block.title for block in read_code_blocks("writing-providers.md")] == [
        "acme_provider.py",
        "acme_api.py",
        "acme_service.py",
        "acme_errors.py",
        "test_acme_api.py",
    ]


async def test_provider_on_existing_wire_format_sends_key_and_records_cost(pi, vendor, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    load_program(pi, vendor, "acme_provider.py")
    session = await pi.open(model="acme/large")
    reply = await session.prompt("go")
    assert reply.text == "done"
    assert reply.usage.cost.total == pytest.approx((reply.usage.input * 2 + reply.usage.output * 10) / 1e6)
    assert vendor.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert "max_tokens" in vendor.calls[0].body


async def test_custom_wire_format_completes_tool_call_round_trip(pi, vendor):
    load_program(pi, vendor, "acme_api.py")
    tool_call = {"id": "call_1", "name": "bash", "arguments": {"command": "echo hi"}}
    text_event = {"type": "text", "text": "Done."}
    script_generate_endpoint(vendor, [{"type": "call", **tool_call}, END_EVENT], [text_event, END_EVENT])
    session = await pi.open(model="acme/large")
    assert (await session.prompt("go")).text == "Done."
    body = vendor.requests[-1].body
    assert "bash" in [tool["name"] for tool in body["tools"]]
    assert body["messages"] == [
        {"role": "user", "text": "go"},
        {"role": "assistant", "text": "", "calls": [tool_call]},
        {"role": "tool", "text": "hi\n", "call_id": "call_1"},
    ]


@pytest.mark.parametrize(
    "failing_event",
    [{"type": "error", "error": {"message": "Busy.", "code": 503}}, {"type": "text", "text": "Truncated"}],
    ids=["error event", "no Finish"],
)
async def test_custom_wire_format_is_retried_after_transient_error(pi, vendor, failing_event):
    load_program(pi, vendor, "acme_api.py")
    script_generate_endpoint(vendor, [failing_event], [{"type": "text", "text": "Done."}, END_EVENT])
    session = await pi.open(model="acme/large")
    assert (await session.prompt("go")).text == "Done."


async def test_service_logs_in_and_discovers_models(pi, vendor):
    load_program(pi, vendor, "acme_service.py")
    vendor.routes["/keys"] = ScriptedResponse({"key": KEY})
    vendor.routes["/models"] = ScriptedResponse({"models": [{"id": "small", "context_window": 32_000}]})
    pi.ui.answer("1234")
    await pi.run("/login acme")
    assert vendor.requests[0].body == {"code": "1234"}
    assert vendor.requests[1].headers["authorization"] == f"Bearer {KEY}"
    assert read_stored_logins(pi) == {"acme": {"type": "api_key", "key": KEY}}
    assert pi.session.model.ref == "acme/small"
    assert pi.session.model.context_window == 32_000
    assert (await pi.run("go")).text == "done"


async def test_service_login_is_not_stored_if_discovery_rejects_key(pi, vendor):
    load_program(pi, vendor, "acme_service.py")
    vendor.routes["/keys"] = ScriptedResponse({"key": KEY})
    vendor.routes["/models"] = build_error_response(401, "Invalid key.")
    pi.ui.answer("1234")
    with pytest.raises(PiError, match="Nothing was stored"):
        await pi.run("/login acme")
    assert not (pi.agent_dir / "auth.json").exists()


@pytest.mark.parametrize(("status", "stop_reason", "request_count"), [(409, "stop", 2), (400, "error", 1)])
async def test_wrapped_wire_format_retries_only_reclassified_status(pi, vendor, status, stop_reason, request_count):
    load_program(pi, vendor, "acme_errors.py")
    vendor.script.append(build_error_response(status, "The model is loading."))
    session = await pi.open(model="acme/large")
    assert (await session.prompt("go")).stop_reason == stop_reason
    assert len(vendor.calls) == request_count


def test_example_test_passes(tmp_path):
    for file_name in ("acme_api.py", "test_acme_api.py"):
        (tmp_path / file_name).write_text(PROGRAMS[file_name])
    command = [sys.executable, "-m", "pytest"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert "1 passed" in result.stdout
