"""Print and JSON modes, which run the prompts in sequence and then exit."""

from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from pi.agent.incomplete import is_empty_reply, is_window_filled
from pi.events import Event
from pi.frontends.attachments import load_attachments
from pi.frontends.stdio import print_diagnostic, write_all
from pi.host.session import Session
from pi.types.messages import AssistantMessage, UserMessage
from pi.utils.jsonio import encode_json
from pi.utils.text import escape_controls


class Prompts(NamedTuple):
    """The input from stdin and from the positional arguments of the command line."""

    stdin_text: str
    file_names: Sequence[str]
    messages: Sequence[str]


async def run_print_mode(session: Session, prompts: Prompts, output: BinaryIO) -> int:
    """Run `prompts`, write the text of the last reply to `output`, and return the exit code."""
    try:
        return await _run_prompts(session, prompts)
    finally:
        await session.abort(closing=True)  # after a signal, this stores the partial reply
        if text := _get_final_text(session):
            if output.isatty():
                text = escape_controls(text)
            write_all(output, f"{text}\n".encode())


def _get_final_text(session: Session) -> str:
    """Return the last reply's text or, if the model left a later notice unanswered, its answer to the prompt."""
    reply = session.last_reply
    if reply is None:
        return ""
    if is_empty_reply(reply):
        for message in reversed(session.messages):
            if isinstance(message, UserMessage):
                break
            if isinstance(message, AssistantMessage) and message.stop_reason == "stop" and not is_empty_reply(message):
                return message.text
        return ""
    return reply.text if reply.text.strip() else ""


async def run_json_mode(session: Session, prompts: Prompts, output: BinaryIO) -> int:
    """Run `prompts`, write the session header and each event to `output` as JSON lines, and return the exit code."""
    is_pipe_broken = False

    def write_record(record: object) -> None:
        nonlocal is_pipe_broken
        try:
            write_all(output, encode_json(record) + b"\n")
        except BrokenPipeError:  # the reader has exited, so the result of the run is not needed
            is_pipe_broken = True
            session.request_abort()

    def handle_event(event: Event) -> None:
        if not is_pipe_broken:
            write_record(event)

    write_record(session.log.header)
    session.subscribe(handle_event)
    exit_code = await _run_prompts(session, prompts)
    return 1 if is_pipe_broken else exit_code


async def _run_prompts(session: Session, prompts: Prompts) -> int:
    """Submit each message until one fails, and return the exit code."""
    attachment_text, images = await load_attachments(session, prompts.file_names)
    preface = "\n\n".join(part.rstrip("\n") for part in (prompts.stdin_text, attachment_text) if part.strip())
    if prompts.messages:
        messages = prompts.messages
    elif attachment_text:
        messages = [""]
    else:  # stdin is the only input, so it is the user's prompt and not a preface
        messages = [prompts.stdin_text.rstrip("\n")]
        preface = ""
    for message in messages:
        await session.submit(message, images, preface=preface, if_busy="follow_up")
        await session.wait(background=True)
        images = []
        preface = ""
        if failure_message := _describe_failure(session):
            break
        if session.last_reply and is_empty_reply(session.last_reply) and not _get_final_text(session):
            print_diagnostic("The model ended its turn without a final message.")
    reasons = session.unfinished_reasons
    if failure_message and not (reasons and session.aborted):  # a plugin that aborts supplies the reason
        reasons.insert(0, failure_message)
    for reason in reasons:
        print_diagnostic(reason)
    return 1 if reasons else 0


def _describe_failure(session: Session) -> str | None:
    """Return the error message for the last run of `session`, or `None` if it succeeded."""
    reply = session.last_reply
    if reply is None:
        return None
    failure = session.failure
    if failure and failure.kind == "overflow":
        context_window = session.require_model().context_window
        return (
            f"The conversation does not fit the model's context window. {reply.error_message}\n"
            f"Shorten the input, or check `contextWindow` in models.json, which is {context_window}."
        )
    if failure and failure.retry_after:
        return f"{reply.error_message} The server requests a retry after {failure.retry_after:.0f} seconds."
    if reply.stop_reason == "length":
        if is_window_filled(session.require_model(), reply, reply.usage.prompt_tokens):
            return "The reply was truncated: it filled the model's context window (`contextWindow` in models.json)."
        return "The reply was truncated at the model's output limit (`maxTokens` in models.json)."
    if reply.failed:
        return reply.error_message
    return "Aborted." if session.aborted else None
