"""Scheduling the tool calls of an assistant message, and running the calls that plugins make."""

import asyncio
import os
from collections.abc import Iterator
from typing import Any

from pi.events import ToolExecutionEnd, ToolOutput
from pi.runtime.abort import AbortSignal
from pi.sessions.transcript import Transcript
from pi.tools.execution import PipelineDependencies, ToolExecution
from pi.types.messages import Text, ToolResultMessage, ToolUse
from pi.types.tool_calls import ToolResult


class ToolExecutor:
    """The entry point of every tool call in a session."""

    def __init__(self, dependencies: PipelineDependencies, transcript: Transcript) -> None:
        self._dependencies = dependencies
        self._transcript = transcript

    async def run_model_calls(self, uses: list[ToolUse], abort: AbortSignal) -> list[tuple[str, ToolResultMessage]]:
        """Run `uses` and store each result in call order as soon as possible. Return the entry ids and results."""
        stored_results = []
        for batch in self._split_into_batches(uses):
            executions = [ToolExecution(self._dependencies, use, "agent", abort) for use in batch]
            for execution in executions:  # sequentially, because one approval may also cover the next call
                await execution.authorize()
            async with asyncio.TaskGroup() as task_group:
                other_tasks = [task_group.create_task(execution.complete()) for execution in executions[1:]]
                for pending_result in (executions[0].complete(), *other_tasks):
                    result = await pending_result
                    stored_results.append((self._transcript.append_message(result), result))
        return stored_results

    async def run_plugin_call(self, name: str, args: dict[str, Any]) -> ToolResult:
        """Run the tool `name` for a plugin. The result is returned and is not added to the conversation."""
        use = ToolUse(f"nested_{os.urandom(6).hex()}", name, args)
        execution = ToolExecution(self._dependencies, use, "plugin", AbortSignal())
        try:
            await execution.authorize()
            message = await execution.complete()
        except asyncio.CancelledError:
            await self._dependencies.events.emit(ToolExecutionEnd(use.id, name, ToolOutput([Text("Aborted.")]), True))
            raise
        return ToolResult(message.content, message.is_error, message.details)

    def _split_into_batches(self, uses: list[ToolUse]) -> Iterator[list[ToolUse]]:
        """Yield each run of adjacent parallel calls as one batch, and every other call as its own batch."""
        batch: list[ToolUse] = []
        for use in uses:
            tool = self._dependencies.tools.active.get(use.name)
            if tool and tool.parallel:
                batch.append(use)
                continue
            if batch:
                yield batch
                batch = []
            yield [use]
        if batch:
            yield batch
