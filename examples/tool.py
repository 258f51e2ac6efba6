"""A tool: the docstring is its description, and the annotations are its schema."""

from typing import Annotated

from pi import Context, Tool, hookimpl, read_text, tool


@tool(read_only=True, reads="path")
def longest_lines(ctx: Context, path: str, count: Annotated[int, "How many to list"] = 3) -> str:
    """List the longest lines of a text file, each with its number and length."""
    lengths = enumerate(map(len, read_text(ctx.resolve(path)).splitlines()), 1)
    longest = sorted(lengths, key=lambda line: -line[1])[:count]
    return "\n".join(f"line {number}: {length}" for number, length in longest)


@hookimpl
def pi_tools() -> list[Tool]:
    return [longest_lines]
