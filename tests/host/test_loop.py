"""The agent loop: tool scheduling, queues, abort, retries and compaction."""

import asyncio
import json
from itertools import pairwise

import pytest

from pi import PiError, replace, tool
from pi.events import AgentSettled, AutoRetryEnd, AutoRetryStart, CompactionEnd, QueueUpdate, ToolExecutionUpdate
from pi.testing import Reply, call, fail, say


def get_texts(request):
    return [message.text for message in request.messages]


async def test_read_only_calls_run_concurrently_and_are_stored_in_order(pi):
    barrier = asyncio.Barrier(2)

    @tool(read_only=True)
    async def wait_for_barrier(name: str, delay: float) -> str:
        await barrier.wait()
        await asyncio.sleep(delay)
        return name

    pi.use(wait_for_barrier)
    await pi.run("go", call("wait_for_barrier", name="a", delay=0.05) + call("wait_for_barrier", name="b", delay=0))
    assert [result.text for result in pi.results] == ["a", "b"]


async def test_calls_after_a_write_wait_for_it(pi):
    await pi.run("go", call("write", path="a", content="new") + call("bash", command="cat a") + call("read", path="a"))
    assert [result.text for result in pi.results[1:]] == ["new", "new"]


@pytest.mark.parametrize(
    ("reply", "expected_error"),
    [
        (call("reed", path="a"), "Did you mean read?"),
        (call("grep", pattern="a"), "not available"),
        (call("read"), "path"),
        (call("read", path=["a"]), "Invalid arguments"),
        (Reply(calls=[("write", '{"path": "a", "content": "ha')]), "did not run"),
        (Reply(calls=[("write", {"path": "a", "content": "half"})], ending="length"), "output limit"),
    ],
)
async def test_invalid_call_returns_an_error_and_never_runs(pi, reply, expected_error):
    assert (await pi.run("go", reply)).text == "done"
    assert pi.results[0].is_error
    assert expected_error in pi.results[0].text
    assert not (pi.project / "a").exists()


async def test_call_in_an_interrupted_stream_never_runs(pi):
    await pi.run("go", Reply(calls=[("write", {"path": "a", "content": "x"})], ending="cut"), "again")
    assert not (pi.project / "a").exists()
    assert get_texts(pi.model.requests[1]) == ["go"]


async def test_steering_is_delivered_after_tool_results_and_follow_up_last(pi):
    async def enqueue_messages(request):
        await pi.session.follow_up("later")
        await pi.session.steer("now")
        with pytest.raises(PiError, match="steering or as a follow-up"):
            await pi.session.submit("unsure")
        return call("bash", command="echo out")

    await pi.run("go", enqueue_messages, "first", "second")
    assert get_texts(pi.model.requests[-1]) == ["go", "", "out\n", "now", "first", "later"]
    assert pi.seen(QueueUpdate)[-1] == QueueUpdate([], [])


@pytest.mark.parametrize(("mode", "expected_request_count"), [("one-at-a-time", 3), ("all", 2)])
async def test_follow_up_mode_determines_the_request_count(pi, mode, expected_request_count):
    async def enqueue_follow_ups(request):
        await pi.session.follow_up("a")
        await pi.session.follow_up("b")
        return "ok"

    pi.configure(followUpMode=mode)
    await pi.run("go", enqueue_follow_ups)
    assert len(pi.model.requests) == expected_request_count


async def test_abort_keeps_the_partial_reply_and_does_not_send_it(pi):
    session = await pi.open()
    pi.model.reply(say("half", ending="hang"))
    await session.submit("go")
    await pi.model.hang_event.wait()
    await session.abort()
    assert session.messages[-1].text == "half"
    assert session.messages[-1].stop_reason == "aborted"
    assert pi.seen(AgentSettled) == [AgentSettled(aborted=True)]
    await pi.run("next")
    assert get_texts(pi.model.requests[-1]) == ["go", "next"]


async def test_abort_during_a_tool_returns_a_result_for_every_call(pi):
    session = await pi.open()
    session.subscribe(lambda event: session.request_abort() if isinstance(event, ToolExecutionUpdate) else None)
    await pi.run("go", call("bash", command="echo started; sleep 100") + call("write", path="a", content=""))
    assert [result.is_error for result in pi.results] == [True, True]
    assert "started" in pi.results[0].text
    assert not (pi.project / "a").exists()


async def test_graceful_abort_completes_the_running_tool(pi):
    @tool
    async def request_stop(ctx) -> str:
        ctx.abort(gently=True)
        await asyncio.sleep(0.01)
        return "finished"

    pi.use(request_stop)
    await pi.run("go", call("request_stop") + call("request_stop"))
    assert [result.text for result in pi.results] == ["finished", "Aborted before it ran."]
    assert len(pi.model.requests) == 1


async def test_transient_failure_is_retried_and_excluded_from_the_context(pi):
    assert (await pi.run("go", fail(503), fail(429, retry_after=0.01), "fine")).text == "fine"
    assert [(event.attempt, event.delay_ms) for event in pi.seen(AutoRetryStart)] == [(1, 0), (2, 10)]
    assert pi.seen(AutoRetryEnd) == [AutoRetryEnd(True, 2)]
    assert [message.role for message in (await pi.restart()).messages] == ["system", "user", "assistant"]


@pytest.mark.parametrize(
    ("failure", "expected_request_count"),
    [
        (fail(500), 4),
        (fail(400, "bad request"), 1),
        (fail(401), 1),
        (fail(429, "insufficient_quota"), 1),
        (fail(429, retry_after=3600), 1),
        (fail(429, "Rate limit: too many tokens, see https://example.com/billing"), 4),
    ],
)
async def test_only_transient_failures_are_retried(pi, failure, expected_request_count):
    pi.model.default_step = failure
    assert (await pi.run()).stop_reason == "error"
    assert len(pi.model.requests) == expected_request_count


async def test_each_request_has_the_previous_request_as_its_prefix(pi):
    await pi.run("go", call("bash", command="date"), "ok")
    await pi.restart()
    await pi.run("more")
    for previous_request, next_request in pairwise(pi.model.requests):
        assert next_request.system == previous_request.system
        assert next_request.tools == previous_request.tools
        assert next_request.messages[: len(previous_request.messages)] == previous_request.messages


def is_summary_request(request):
    return request.session_id is None


@pytest.mark.parametrize("context_window", [2000, 8000, 32_000])
async def test_compaction_between_tool_turns_fits_any_window(pi, context_window):
    pi.model.models = [replace(pi.model.models[0], context_window=context_window)]
    pi.write("big", "a line of text\n" * (context_window // 30))
    read_calls = iter([call("read", path="big")] * 24)

    def respond_to_request(request):
        return "notes" if is_summary_request(request) else next(read_calls, "finished")

    pi.model.default_step = respond_to_request
    assert (await pi.run("Keep the API stable.")).text == "finished"
    assert 2 <= len(pi.seen(CompactionEnd)) <= 12
    assert max(message.usage.input for message in pi.session.messages if message.role == "assistant") < context_window
    assert [message.text for message in pi.session.user_messages] == ["Keep the API stable."]
    assert all(request.messages[0].role == "user" for request in pi.model.requests)
    assert pi.seen(CompactionEnd)[-1].result.details["readFiles"] == ["big"]


async def test_context_overflow_triggers_one_compaction_and_one_retry(pi):
    await pi.run("old " * 500)
    overflow = fail(400, "This model's maximum context length is 100 tokens")
    assert (await pi.run("new", overflow, "notes", "fits")).text == "fits"
    assert "old old" not in pi.model.sent
    await pi.run("old " * 500)
    assert (await pi.run("new", overflow, "notes", overflow)).stop_reason == "error"
    assert len(pi.model.script) == 0


async def test_resumed_session_has_the_compacted_context(pi):
    for word in ("one", "two", "three"):
        await pi.run(f"{word} " * 300)
    pi.model.reply("notes")
    await pi.session.compact()
    expected_context = json.dumps([getattr(message, "text", message.role) for message in pi.session.messages])
    assert (
        json.dumps([getattr(message, "text", message.role) for message in (await pi.restart()).messages])
        == expected_context
    )
    assert "one one" not in expected_context


async def test_empty_provider_stream_is_an_error(pi):
    pi.configure(retry={"enabled": False})
    assert "cut off" in (await pi.run("go", Reply(ending="cut"))).error_message
