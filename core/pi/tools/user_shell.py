"""Shell commands that the user runs directly, as with `!`. No gate is evaluated, and their output is masked."""

import asyncio
import contextlib
from pathlib import Path

from pi.runtime.abort import AbortError, AbortSignal
from pi.runtime.masking import SecretMasker
from pi.runtime.secrets import SecretCollector
from pi.sessions.transcript import Transcript
from pi.tools.shell import OnOutput, ShellResult, ShellRunner
from pi.types.messages import ShellMessage


class UserShell:
    """Runs the user's commands, adds their results to the conversation, and aborts them on request."""

    def __init__(
        self, cwd: Path, runner: ShellRunner, secrets: SecretCollector, masker: SecretMasker, transcript: Transcript
    ) -> None:
        self._cwd = cwd
        self._runner = runner
        self._secrets = secrets
        self._masker = masker
        self._transcript = transcript
        self._running_commands: dict[AbortSignal, asyncio.Future[None]] = {}

    @property
    def is_running(self) -> bool:
        return bool(self._running_commands)

    async def run(self, command: str, *, exclude_from_context: bool, on_output: OnOutput | None) -> ShellMessage:
        """Run `command`, and return the message that was stored for it."""
        abort = AbortSignal()
        self._running_commands[abort] = asyncio.get_running_loop().create_future()
        try:
            result, is_cancelled = await self._run_until_aborted(command, abort, on_output)
            message = ShellMessage(
                command=command,
                output=result.output,
                exit_code=result.exit_code,
                cancelled=is_cancelled,
                truncated=result.notice is not None,
                full_output_path=str(result.full_output_path) if result.full_output_path else None,
                exclude_from_context=exclude_from_context,
            )
            message = self._masker.mask(message)
            self._transcript.append_message(
                message
            )  # also during a turn: each request orders it after the turn's tool results
            return message
        finally:
            self._running_commands.pop(abort).set_result(None)

    async def abort(self) -> None:
        """Stop every running command, and wait until its partial output is stored."""
        for abort in self._running_commands:
            abort.request()
        if self._running_commands:
            await asyncio.wait(self._running_commands.values())

    async def _run_until_aborted(
        self, command: str, abort: AbortSignal, on_output: OnOutput | None
    ) -> tuple[ShellResult, bool]:
        result = ShellResult("", None)
        is_cancelled = True

        async def record_output(partial_result: ShellResult) -> None:
            nonlocal result
            result = partial_result
            if on_output:
                await on_output(partial_result)

        await self._secrets.refresh()
        with contextlib.suppress(AbortError), abort.interruptible():
            result = await self._runner.run(command, self._cwd, on_output=record_output)
            is_cancelled = False
        await self._secrets.refresh()
        return result, is_cancelled
