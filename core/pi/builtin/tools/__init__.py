"""The built-in tools: read, bash, edit and write, and grep, find and ls, which are inactive by default."""

from pi import Context, Tool, hookimpl
from pi.builtin.tools.bash import bash
from pi.builtin.tools.edit import edit
from pi.builtin.tools.read import read
from pi.builtin.tools.search import find, grep, ls
from pi.builtin.tools.updates import clean_up_interrupted_updates
from pi.builtin.tools.write import write


@hookimpl
def pi_session(ctx: Context) -> None:
    clean_up_interrupted_updates(ctx)


@hookimpl
def pi_tools() -> list[Tool]:
    return [read, bash, edit, write, grep, find, ls]
