"""Rewriting commands to less verbose equivalents with the user's `rtk` program."""

import re
import shutil

from pi import Context
from pi.utils import describe_error

RTK_TIMEOUT_SECONDS = 3
_SUCCESS_EXIT_CODES = (0, 3)  # 3 also requests approval, which pi's gates decide instead
_EXCLUDED_PROGRAMS = re.compile(r"(?<![\w.-])(?:rtk|rg|[ef]?grep|ag|ack|find|fd|fdfind)(?![\w.-])")


async def rewrite_command(command: str, ctx: Context) -> str:
    """Return the output of `rtk rewrite` for `command`, or `command` if it is excluded or rewriting fails."""
    if _EXCLUDED_PROGRAMS.search(command):
        return command
    program = shutil.which("rtk")
    if not program:
        return command
    try:
        process = await ctx.run([program, "rewrite", command], timeout=RTK_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        ctx.warn(f"`rtk rewrite` failed, so the command ran as it was written: {describe_error(error)}")
        return command
    if process.returncode not in _SUCCESS_EXIT_CODES:
        return command
    return process.stdout.decode(errors="replace").strip() or command
