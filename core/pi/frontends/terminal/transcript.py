"""The conversation on the screen."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pi import events
from pi.frontends.terminal import message_rendering
from pi.frontends.terminal.blocks import Block, BlockSplitter
from pi.frontends.terminal.message_rendering import RenderOptions, TranscriptItem
from pi.frontends.terminal.screen import Screen
from pi.frontends.terminal.theme import wrap_text
from pi.types.messages import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    CustomMessage,
    Message,
    ShellMessage,
    Text,
    Thinking,
    ToolResultMessage,
    ToolUse,
    UserMessage,
    get_text,
)
from pi.types.ui import Level
from pi.utils.errors import describe_error

FRAME_INTERVAL_SECONDS = 0.04
MAX_ITEMS_PER_FRAME = 40
MAX_REPLAYED_MESSAGES = 200
MAX_REPRINTED_ITEMS = 500


class _ContentStream:
    """One streamed text or thinking part of a reply."""

    def __init__(self, is_thinking: bool) -> None:
        self.splitter = BlockSplitter()
        self.is_thinking = is_thinking
        self._is_first_block = True

    def pop_finished_items(self, *, is_final: bool = False) -> Iterator[TranscriptItem]:
        for block in self.splitter.pop_finished_blocks(is_final=is_final):
            yield self._create_item(block)
            self._is_first_block = False

    @property
    def pending_item(self) -> TranscriptItem:
        return self._create_item(self.splitter.pending_block)

    def _create_item(self, block: Block) -> TranscriptItem:
        if self.is_thinking:
            return partial(message_rendering.render_thinking_block, block, self._is_first_block)
        return partial(message_rendering.render_text_block, block)


class _RunningCall(NamedTuple):
    """A tool call or user shell command in progress, with its partial output."""

    tool_name: str
    args: Mapping[str, Any]
    output: str


class _RenderedItem(NamedTuple):
    """The styled lines of a finished item, and the number of terminal rows that they occupy."""

    lines: list[str]
    row_count: int


class Transcript:
    """Prints finished items to the terminal's scrollback, and renders unfinished ones into `live_rows`."""

    def __init__(self, screen: Screen, render_options: RenderOptions) -> None:
        self.render_options = render_options
        self.live_rows: list[str] = []
        """The rows that each frame redraws above the editor."""
        self._screen = screen
        self._print_queue: deque[TranscriptItem] = deque()
        self._stream: _ContentStream | None = None
        self._running_calls: dict[str, _RunningCall] = {}
        self._model_calls: dict[str, ToolUse] = {}
        """The tool calls of the last reply that have no result yet, by id."""
        self._invalidated_event = asyncio.Event()
        self._rendered_event = asyncio.Event()
        self._rendered_event.set()
        self._recent_items: deque[tuple[TranscriptItem, int]] = deque(maxlen=MAX_REPRINTED_ITEMS)
        """The items printed since the last user message, each with its row count."""
        self._needs_reprint = False

    def add_item(self, item: TranscriptItem) -> None:
        """Queue `item` for printing, after the finished blocks of the current stream."""
        if self._stream:
            self._print_queue += self._stream.pop_finished_items()
        self._print_queue.append(item)
        self.invalidate()

    def add_notice(self, text: str, level: Level) -> None:
        self.add_item(partial(message_rendering.render_notice, text, level))

    def invalidate(self) -> None:
        """Request a new frame."""
        self._rendered_event.clear()
        self._invalidated_event.set()

    def toggle_tool_output(self) -> None:
        self._reprint_recent_items(self.render_options._replace(expand_tools=not self.render_options.expand_tools))

    def toggle_thinking(self) -> None:
        expand_thinking = not self.render_options.expand_thinking
        self._reprint_recent_items(self.render_options._replace(expand_thinking=expand_thinking))

    def _reprint_recent_items(self, render_options: RenderOptions) -> None:
        """Print `_recent_items` again with `render_options`. Rows that are in the scrollback cannot be erased."""
        self.render_options = render_options
        self._needs_reprint = True
        self.invalidate()

    def handle_resize(self) -> None:
        # The row counts are unknown after a resize, so a reprint must not erase any row.
        self._recent_items = deque(((item, 0) for item, _ in self._recent_items), MAX_REPRINTED_ITEMS)
        self.invalidate()

    # Messages and events

    def replay_messages(self, messages: Sequence[Message]) -> None:
        """Print the last `MAX_REPLAYED_MESSAGES` of `messages`."""
        omitted_count = len(messages) - MAX_REPLAYED_MESSAGES
        if omitted_count > 0:
            self.add_notice(f"… {omitted_count:,} earlier messages (/export writes all)", "info")
        for message in messages[-MAX_REPLAYED_MESSAGES:]:
            if isinstance(message, AssistantMessage):
                for block in message.content:
                    if isinstance(block, Text):
                        self._end_stream()
                        self._append_delta(block.text, is_thinking=False)
                    elif isinstance(block, Thinking):
                        self._end_stream()
                        self._append_delta(block.thinking, is_thinking=True)
            self.add_message(message)

    def handle_event(self, event: events.Event) -> None:
        match event:
            case events.MessageUpdate(assistant_message_event=update):
                if update.type in ("text_delta", "thinking_delta"):
                    self._append_delta(update.delta or "", is_thinking=update.type == "thinking_delta")
                elif update.type.endswith("_start"):
                    self._end_stream()
            case events.MessageEnd(message) if not isinstance(message, ToolResultMessage):
                self.add_message(message)
            case events.ToolExecutionStart(call_id, tool_name, args):
                self.set_progress(call_id, tool_name, args, "")
            case events.ToolExecutionUpdate(call_id, tool_name, args, partial_result):
                self.set_progress(call_id, tool_name, args, get_text(partial_result.content))
            case events.ToolExecutionEnd(call_id, tool_name, result, is_error):
                running_call = self._running_calls.pop(call_id, None)
                if self._model_calls.pop(call_id, None):  # the result of a plugin's call is not printed
                    result_message = ToolResultMessage(call_id, tool_name, result.content, is_error, result.details)
                    call_args = running_call.args if running_call else {}
                    self.add_item(partial(message_rendering.render_tool_result, result_message, call_args))
                self.invalidate()

    def set_progress(self, call_id: str, tool_name: str, args: Mapping[str, Any], output: str) -> None:
        self._running_calls[call_id] = _RunningCall(tool_name, args, output)
        self.invalidate()

    def clear_progress(self, call_id: str) -> None:
        self._running_calls.pop(call_id, None)
        self.invalidate()

    def add_message(self, message: Message) -> None:
        """Queue `message` for printing. For a reply, whose content was streamed, this adds only an error notice."""
        match message:
            case UserMessage():
                self._end_stream()
                self.add_item(partial(message_rendering.render_user_message, message))
            case AssistantMessage():
                self._end_stream()
                self._model_calls = {call.id: call for call in message.calls}
                if message.failed:
                    level: Level = "info" if message.stop_reason == "aborted" else "error"
                    self.add_notice(message.error_message or "Aborted.", level)
                elif message.stop_reason == "length":
                    self.add_notice("The reply was truncated at the model's output limit.", "warning")
            case ToolResultMessage():
                call = self._model_calls.pop(message.tool_call_id, None)
                self.add_item(partial(message_rendering.render_tool_result, message, call.arguments if call else {}))
            case ShellMessage():
                self.add_item(partial(message_rendering.render_shell_message, message))
            case CustomMessage(display=True):
                self.add_item(partial(message_rendering.render_custom_message, message))
            case CompactionSummary():
                title = f"Compacted {message.tokens_before:,} tokens"
                self.add_item(partial(message_rendering.render_section, title, message.summary))
            case BranchSummary():
                self.add_item(partial(message_rendering.render_section, "Summary of another branch", message.summary))

    def _append_delta(self, text: str, *, is_thinking: bool) -> None:
        if self._stream is None or self._stream.is_thinking != is_thinking:
            self._end_stream()
            self._stream = _ContentStream(is_thinking)
        self._stream.splitter.append_text(text)
        self.invalidate()

    def _end_stream(self) -> None:
        if self._stream:
            self._print_queue += self._stream.pop_finished_items(is_final=True)
            self._stream = None
            self.invalidate()

    # Rendering

    async def run_render_loop(self) -> None:
        """Render a frame after each `invalidate()`. Rendering runs in a thread, so that it does not delay input."""
        while True:
            await self._invalidated_event.wait()
            self._invalidated_event.clear()
            await self._render_frame()
            if self._print_queue:
                self._invalidated_event.set()
            elif not self._invalidated_event.is_set():
                self._rendered_event.set()
            await asyncio.sleep(0 if len(self._print_queue) > MAX_ITEMS_PER_FRAME else FRAME_INTERVAL_SECONDS)

    async def wait_until_rendered(self) -> None:
        """Wait until every queued item has been passed to the screen."""
        await self._rendered_event.wait()

    async def _render_frame(self) -> None:
        if self._stream:
            self._print_queue += self._stream.pop_finished_items()
        finished_items = []
        erase_row_count = 0
        if self._needs_reprint:
            finished_items = [item for item, _ in self._recent_items]
            erase_row_count = sum(row_count for _, row_count in self._recent_items)
            self._recent_items.clear()
            self._needs_reprint = False
        for _ in range(min(MAX_ITEMS_PER_FRAME, len(self._print_queue))):
            finished_items.append(self._print_queue.popleft())
        live_items = [self._stream.pending_item] if self._stream and not self._print_queue else []
        live_items += [partial(message_rendering.render_running_call, *call) for call in self._running_calls.values()]
        options = self.render_options._replace(width=self._screen.columns)
        rendered_items, self.live_rows = await asyncio.to_thread(
            _render_items, finished_items, live_items, options, self._screen.rows
        )
        was_resized = options.width != self._screen.columns
        for item, rendered_item in zip(finished_items, rendered_items, strict=True):
            if getattr(item, "func", None) is message_rendering.render_user_message:
                self._recent_items.clear()
            self._recent_items.append((item, 0 if was_resized else rendered_item.row_count))
        lines = [line for rendered_item in rendered_items for line in rendered_item.lines]
        self._screen.print_lines(lines, erase_row_count=erase_row_count)


def _render_items(
    finished_items: list[TranscriptItem], live_items: list[TranscriptItem], options: RenderOptions, max_live_lines: int
) -> tuple[list[_RenderedItem], list[str]]:
    """Return the rendered `finished_items`, and the last `max_live_lines` lines of `live_items` wrapped into rows."""
    rendered_items = []
    for item in finished_items:
        lines = _render_item(item, options)
        rendered_items.append(_RenderedItem(lines, message_rendering.count_rows(lines, options.width)))
    live_lines = [line for item in live_items for line in _render_item(item, options)]
    live_rows = [row for line in live_lines[-max_live_lines:] for row in wrap_text(line, options.width)]
    return rendered_items, live_rows


def _render_item(item: TranscriptItem, options: RenderOptions) -> list[str]:
    try:
        return item(options)
    except Exception as error:
        return message_rendering.render_notice(f"Rendering failed: {describe_error(error)}", "error", options)
