"""The `bash` tool."""

from typing import Annotated

from pi import Context, ShellResult, ToolResult, tool


@tool(runs="command", paged=True, guidance="Give a timeout to a command that may not end, and start servers with &.")
async def bash(ctx: Context, command: str, timeout: Annotated[float | None, "Seconds"] = None) -> ToolResult:
    """Run a shell command in the working directory, with no input or terminal. Returns the end of its output."""

    async def report_progress(partial_result: ShellResult) -> None:
        await ctx.progress(_build_result(partial_result))

    if timeout is not None and timeout <= 0:
        timeout = None
    result = await ctx.shell(command, timeout=timeout, on_output=report_progress)
    if result.stopped == "timeout":
        return _build_result(result, f"The command was stopped after {timeout:g} seconds.")
    if result.stopped:
        return _build_result(result, "The command was stopped, as its output passed 1 GB.")
    if result.exit_code and result.exit_code < 0:
        return _build_result(result, f"The command was killed by signal {-result.exit_code}.")
    if result.exit_code:
        return _build_result(result, f"The command exited with code {result.exit_code}.")
    return _build_result(result) if result.output else ToolResult("(no output)")


def _build_result(result: ShellResult, error_message: str | None = None) -> ToolResult:
    text = result.output
    if result.notice or error_message:
        text = "\n\n".join(filter(None, [text.rstrip("\n"), result.notice, error_message]))
    details: dict[str, object] = {}
    if result.full_output_path:
        details["fullOutputPath"] = str(result.full_output_path)
    if result.exit_code:
        details["exitCode"] = result.exit_code
    return ToolResult(text, is_error=error_message is not None, details=details or None)
