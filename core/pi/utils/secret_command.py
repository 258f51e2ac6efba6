"""Reading a secret from the output of a shell command, as in the `!command` values of configuration files."""

import asyncio
import subprocess
from collections.abc import Awaitable, Callable

from pi.utils.errors import PiError

TIMEOUT_SECONDS = 30


async def run_secret_command(
    command: str,
    description: str,
    *,
    timeout: float = TIMEOUT_SECONDS,
    run: Callable[[list[str]], Awaitable[subprocess.CompletedProcess[bytes]]] | None = None,
) -> str:
    """Run `command` with `/bin/sh` and return its standard output without surrounding whitespace.

    Args:
        command: The shell command.
        description: The subject of error messages, such as `The command in auth.json`.
        timeout: The time limit in seconds.
        run: Runs an argument list and stops it on cancellation, such as `ctx.run`. By default the command inherits
            the terminal, where a password manager may prompt.

    Raises:
        PiError: If the command times out, fails or prints nothing. The message never contains its output.
    """
    try:
        async with asyncio.timeout(timeout):
            result = await (run or _run_in_terminal)(["/bin/sh", "-c", command])
    except TimeoutError:
        raise PiError(f"{description} did not end in {timeout:g} seconds.") from None
    if result.returncode:
        raise PiError(f"{description} exited with code {result.returncode}. It must print the value.")
    if not (output := result.stdout.decode(errors="replace").strip()):
        raise PiError(f"{description} printed nothing. It must print the value.")
    return output


async def _run_in_terminal(argv: list[str]) -> subprocess.CompletedProcess[bytes]:
    process = await asyncio.create_subprocess_exec(*argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return subprocess.CompletedProcess(argv, await process.wait(), output)
