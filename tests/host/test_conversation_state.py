"""Truncated, empty and oversized messages never corrupt the context or count as success."""

import json

import pytest

from pi import Image, ModelError, PiError, Summary, hookimpl, replace, tool
from pi.events import CompactionEnd, MessageEnd
from pi.testing import Reply, call, fail, say
from tests.support.programs import require_tool

CONTEXT_WINDOW = 32_000
LARGE_TEXT = "log line 0123456789\n" * 22_000
OVERFLOW_ERROR = fail(400, "This model's maximum context length is 32000 tokens")
TRUNCATED_REPLY = say("Goal: half a summ", ending="length")
EMPTY_REPLIES = [say(""), say(" \n"), Reply(thinking="hmm"), Reply()]


def set_window(pi, context_window=CONTEXT_WINDOW, **fields):
    pi.model.models = [replace(pi.model.models[0], context_window=context_window, **fields)]


def enforce_window(pi, error=OVERFLOW_ERROR):
    """Reject every request of more than `CONTEXT_WINDOW` tokens, counting image data."""
    pi.model.default_step = lambda request: error if len(pi.model.sent) > 4 * CONTEXT_WINDOW else "done"


def get_texts(request):
    return [message.text for message in request.messages]


async def add_history(pi):
    for word in ("one", "two", "three"):
        await pi.run(f"{word} " * 300, "ok")


# Summaries


@pytest.mark.parametrize(
    "invalid_reply", [TRUNCATED_REPLY, Reply(thinking="hmm", ending="length"), say(" "), fail(503)]
)
async def test_invalid_summary_is_retried(pi, invalid_reply):
    await add_history(pi)
    pi.model.reply(invalid_reply, "complete notes")
    assert (await pi.session.compact()).summary == "complete notes"


async def test_truncated_summary_is_retried_with_a_word_limit_and_more_tokens(pi):
    await add_history(pi)
    pi.model.reply(TRUNCATED_REPLY, "complete notes")
    await pi.session.compact()
    first_request, second_request = pi.model.requests[-2:]
    assert second_request.max_tokens > first_request.max_tokens
    assert "Write at most" in second_request.messages[0].text


@pytest.mark.parametrize("invalid_reply", [TRUNCATED_REPLY, say(""), Reply(thinking="hmm"), fail(400, "no")])
@pytest.mark.parametrize("operation", ["compact", "navigate"])
async def test_invalid_summary_leaves_the_history_unchanged(pi, invalid_reply, operation):
    await add_history(pi)
    session = pi.session
    expected = session.messages
    pi.model.default_step = invalid_reply
    if operation == "compact":
        summary_operation = session.compact()
    else:
        summary_operation = session.navigate(pi.seen(MessageEnd)[2].entry_id, summary_instructions="")
    with pytest.raises(PiError, match="history is unchanged"):
        await summary_operation
    assert (await pi.restart()).messages == expected


async def test_truncated_automatic_summary_is_reported_and_the_run_continues(pi):
    await add_history(pi)
    await pi.run("four", say("ok", input_tokens=120_000))
    pi.model.default_step = lambda request: "answer" if request.session_id else TRUNCATED_REPLY
    assert (await pi.run("five")).text == "answer"
    assert "one one" in pi.model.sent
    assert "cut off" in pi.ui.notices[-1]


async def test_truncated_summary_from_a_plugin_is_not_stored(pi):
    @hookimpl
    async def pi_compact(ctx):
        return Summary(f"Notes: {(await ctx.complete('Summarise.')).text}")

    pi.use(pi_compact)
    await add_history(pi)
    pi.model.reply(TRUNCATED_REPLY)
    with pytest.raises(PiError, match="cut off"):
        await pi.session.compact()


# Oversized input


@pytest.mark.parametrize("source", ["file", "pipe"])
@pytest.mark.parametrize("program", ["pi", "typescript-pi"])
def test_oversized_prompt_fails_and_the_resumed_session_works(cli, source, program):
    resume_command = cli.command if program == "pi" else [require_tool(program), "--offline"]

    def respond_to_request(body):
        return OVERFLOW_ERROR if len(json.dumps(body)) > 4 * CONTEXT_WINDOW else say("fits")

    server = cli.serve_model(*[respond_to_request] * 9, contextWindow=CONTEXT_WINDOW)
    cli.expect_success("-ne", "-p", "first")
    cli.write("big.log", LARGE_TEXT)
    if source == "file":
        error = cli.expect_failure("-ne", "-c", "-p", "@big.log", "explain")
    else:
        error = cli.expect_failure("-ne", "-c", "-p", "explain", input=LARGE_TEXT)
    assert "removed from the model's context" in error
    cli.command = resume_command
    assert cli.expect_success("-ne", "-c", "-p", "next").stdout == "fits\n"
    assert len(server.requests) == 3
    assert '"first"' in json.dumps(server.requests[-1])
    assert cli.session_files[0].read_text().count("log line") == 22_000


@pytest.mark.parametrize("compaction", [True, False])
@pytest.mark.parametrize(
    ("configured_window", "error"),
    [
        (CONTEXT_WINDOW, OVERFLOW_ERROR),
        (200_000, OVERFLOW_ERROR),
        (CONTEXT_WINDOW, fail(400, "unknown wording")),
        (CONTEXT_WINDOW, fail(429, "too large")),
    ],
)
async def test_prompt_after_an_oversized_prompt_works(pi, compaction, configured_window, error):
    pi.configure(compaction={"enabled": compaction})
    set_window(pi, configured_window)
    enforce_window(pi, error)
    await add_history(pi)
    assert (await pi.run(LARGE_TEXT)).failed
    assert (await pi.run("next")).text == "done"
    assert "log line" not in pi.model.sent


@pytest.mark.parametrize("error", [fail(413), fail(400, "image exceeds 5 MB maximum")])
async def test_prompt_after_a_rejected_image_works(pi, error):
    enforce_window(pi, error)
    await pi.run("first")
    assert (await pi.session.prompt("look", [Image("A" * 400_000, "image/png")])).failed
    await pi.restart()
    assert (await pi.run("next")).text == "done"


async def test_rejected_image_in_a_tool_result_is_replaced_and_the_run_continues(pi):
    @tool
    async def take_screenshot() -> Image:
        return Image("A" * 400_000, "image/png")

    pi.use(take_screenshot)
    enforce_window(pi, fail(400, "Could not process image"))
    assert (await pi.run("go", call("take_screenshot"))).text == "done"
    assert "rejected an image" in get_texts(pi.model.requests[-1])[-1]


@pytest.mark.parametrize("method_name", ["steer", "follow_up"])
async def test_oversized_queued_message_does_not_block_the_next_one(pi, method_name):
    async def enqueue_messages(request):
        await getattr(pi.session, method_name)(LARGE_TEXT)
        await pi.session.follow_up("later")
        return call("bash", command="echo out")

    set_window(pi)
    enforce_window(pi)
    assert (await pi.run("go", enqueue_messages)).text == "done"
    assert "log line" not in pi.model.sent
    assert get_texts(pi.model.requests[-1])[-1] == "later"


async def test_oversized_notice_is_truncated_and_the_prompt_is_answered(pi):
    set_window(pi)
    enforce_window(pi)
    (await pi.open()).get_context("test").send(LARGE_TEXT, wake=False)
    assert (await pi.run("go")).text == "done"
    notice, prompt = get_texts(pi.model.requests[-1])
    assert notice.startswith("log line")
    assert "does not fit" in notice
    assert prompt == "go"


@pytest.mark.parametrize("configured_window", [CONTEXT_WINDOW, 200_000])
async def test_oversized_prompt_of_an_aborted_run_does_not_fail_the_next_prompt(pi, configured_window):
    set_window(pi, configured_window)
    enforce_window(pi)
    pi.configure(compaction={"enabled": False})
    pi.model.reply(say("", ending="hang"))
    await (await pi.open()).submit(LARGE_TEXT)
    await pi.model.hang_event.wait()
    await pi.restart()
    assert (await pi.run("next")).text == "done"
    assert get_texts(pi.model.requests[-1]) == ["next"]


async def test_evicted_prompt_is_excluded_from_a_branch_summary(pi):
    set_window(pi)
    enforce_window(pi)
    await add_history(pi)
    await pi.run(LARGE_TEXT)
    await pi.session.navigate(pi.seen(MessageEnd)[2].entry_id, summary_instructions="")
    assert "log line" not in pi.model.sent


async def test_small_prompt_stays_when_the_history_causes_the_overflow(pi):
    await add_history(pi)
    assert (await pi.run("small prompt", OVERFLOW_ERROR, fail(400, "no summary"))).failed
    await pi.run("again")
    assert get_texts(pi.model.requests[-1])[-2:] == ["small prompt", "again"]


# Full context window


@pytest.mark.parametrize("partial_reply", [say("half"), Reply(thinking="hmm"), call("write", path="a", content="half")])
async def test_reply_truncated_by_a_full_window_is_regenerated_after_compaction(pi, partial_reply):
    set_window(pi)
    await add_history(pi)
    truncated_reply = mark_truncated(partial_reply, input_tokens=CONTEXT_WINDOW - 10)
    assert (await pi.run("question", truncated_reply, "notes", "whole answer")).text == "whole answer"
    assert [event.reason for event in pi.seen(CompactionEnd)] == ["overflow"]
    assert get_texts(pi.model.requests[-1])[-1] == "question"
    assert not (pi.project / "a").exists()


def mark_truncated(reply, input_tokens):
    return reply + Reply(ending="length", input_tokens=input_tokens)


@pytest.mark.parametrize(("max_tokens", "input_tokens"), [(4096, 1000), (10, CONTEXT_WINDOW - 100)])
async def test_reply_truncated_by_the_output_limit_does_not_compact(pi, max_tokens, input_tokens):
    set_window(pi, max_tokens=max_tokens)
    await add_history(pi)
    assert (await pi.run("question", mark_truncated(say("half"), input_tokens))).stop_reason == "length"
    assert not pi.seen(CompactionEnd)


def test_full_window_without_compaction_reports_context_window(cli):
    cli.configure(compaction={"enabled": False})
    cli.serve_model(mark_truncated(say("half"), CONTEXT_WINDOW - 10), contextWindow=CONTEXT_WINDOW)
    error = cli.expect_failure("-ne", "-p", "go")
    assert "contextWindow" in error
    assert "maxTokens" not in error


# Empty replies


@pytest.mark.parametrize("empty_reply", EMPTY_REPLIES)
async def test_empty_reply_is_retried_with_the_same_request(pi, empty_reply):
    assert (await pi.run("go", empty_reply, empty_reply, "answer")).text == "answer"
    assert get_texts(pi.model.requests[-1]) == ["go"]


@pytest.mark.parametrize("mode", ["text", "json"])
@pytest.mark.parametrize("empty_reply", [say(""), Reply(thinking="hmm")])
def test_repeated_empty_reply_exits_with_1(cli, mode, empty_reply):
    server = cli.serve_model(*[empty_reply] * 9)
    assert "empty reply" in cli.expect_failure("-ne", "--mode", mode, "-p", "go")
    assert len(server.requests) == 4


async def test_empty_reply_after_tool_results_gets_one_reminder_and_no_tool_runs_again(pi):
    assert (await pi.run("go", call("bash", command="echo x >> count"), say(""), "answer")).text == "answer"
    assert "reply was empty" in get_texts(pi.model.requests[-1])[-1]
    assert (pi.project / "count").read_text() == "x\n"


@pytest.mark.parametrize(
    "tool_call", [call("read", path="a"), call("bash", command="ls"), call("write", path="b", content="")]
)
async def test_empty_reply_after_a_tool_call_is_an_error(pi, tool_call):
    pi.write("a", "text")
    pi.model.default_step = say("")
    assert "empty reply" in (await pi.run("go", tool_call)).error_message
    assert pi.model.sent.count("reply was empty") == 1


def test_empty_reply_to_a_continuation_keeps_the_answer(cli):
    source = """
from pi import hookimpl

@hookimpl
def pi_before_settle(message):
    return "Anything else?" if message.text else None
"""
    cli.serve_model(say("answer"), *[say("")] * 9)
    assert cli.expect_success("-ne", "-e", cli.write("plugin.py", source), "-p", "go").stdout == "answer\n"


@pytest.mark.parametrize("empty_reply", EMPTY_REPLIES)
async def test_complete_retries_an_empty_reply_then_raises(pi, empty_reply):
    ctx = (await pi.open()).get_context("test")
    pi.model.reply(empty_reply, "answer")
    assert (await ctx.complete("go")).text == "answer"
    pi.model.default_step = empty_reply
    with pytest.raises(ModelError, match="empty reply"):
        await ctx.complete("go")
