"""Generates the README's screenshot from a run with a scripted model: `.venv/bin/python -m tests.docs.picture`."""

import io
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.text import Text

from pi.testing import call, say
from tests.support.cli import Cli
from tests.support.programs import ROOT, commit_all
from tests.support.terminal import Terminal

COLUMN_COUNT = 92
CART_SOURCE = "def total(prices):\n    return sum(prices[i] for i in range(len(prices) - 1))\n"
TEST_SOURCE = "from cart import total\n\n\ndef test_total():\n    assert total([4, 5, 6]) == 15\n"


def run_demo(cli):
    """Run a scripted conversation, and return the terminal when it shows a permission prompt."""
    cli.project = cli.home / "shop"
    cli.env["PATH"] = f"{Path(sys.executable).parent}:{cli.env['PATH']}"
    cli.write("cart.py", CART_SOURCE)
    cli.write("test_cart.py", TEST_SOURCE)
    commit_all(cli.project)
    cli.configure(theme="dark")
    replacement = {"oldText": "prices[i] for i in range(len(prices) - 1)", "newText": "prices"}
    cli.serve_model(
        call("read", path="cart.py"),
        say("The `range` stops one short, so **the last price** is never added.")
        + call("edit", path="cart.py", edits=[replacement]),
        call("bash", command="pytest -q | tail -1"),
        call("bash", command="git push --force origin main"),
        id="scripted-model",
        reasoning=True,
    )
    terminal = Terminal(cli, columns=COLUMN_COUNT, rows=45, ready_text="scripted-model")
    terminal.submit("Fix the failing test, then push")
    terminal.expect("esc cancel")
    return terminal


def render_svg(terminal):
    text = Text()
    for row in range(1, terminal.visible_text.count("\n") + 1):
        for cell in (terminal.screen.buffer[row][column] for column in range(COLUMN_COUNT)):
            color = None if cell.fg == "default" else f"#{cell.fg}"
            text.append(cell.data, Style(color=color, bold=cell.bold, italic=cell.italics))
        text.append("\n")
    console = Console(record=True, width=COLUMN_COUNT, file=io.StringIO())
    console.print(Text().join(text.split("\n", include_separator=True)), end="")
    svg = console.export_svg(title="pi")
    return svg[: svg.index("@font-face")] + svg[svg.index(".terminal-") :]  # omit the external fonts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, Cli(Path(root)) as cli:
        (ROOT / "docs" / "terminal.svg").write_text(render_svg(run_demo(cli)))
