"""pi imports this module at every start, so import anything slow where it is used."""

from pi import Context, Tool, hookimpl, read_text, tool


@tool(read_only=True, reads="path")
def my_plugin_count(ctx: Context, path: str) -> str:
    """Count the words in a text file."""
    return str(len(read_text(ctx.resolve(path)).split()))


@hookimpl
def pi_tools() -> list[Tool]:
    return [my_plugin_count]
