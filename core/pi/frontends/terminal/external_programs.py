"""Integration with the external editor, the clipboard, dropped files and the shell's job control."""

import asyncio
import base64
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

lazy from PIL import Image, ImageGrab

from pi.frontends.terminal.screen import Screen
from pi.model.images import MAX_IMAGE_BYTES
from pi.utils.errors import PiError
from pi.utils.files import read_text
from pi.utils.paths import resolve_path

_CLIPBOARD_COMMANDS = (("pbcopy",), ("wl-copy",), ("xclip", "-selection", "clipboard"))
_IMAGE_PATH = re.compile(
    r"""(?<!\S)@?(?:"([^"\n]+\.X)"|'([^'\n]+\.X)'|((?:\\ |\S)+\.X))(?=[.,;:?!)]*(?:\s|\Z))""".replace(
        "X", "(?:png|jpe?g|gif|webp|bmp)"
    ),
    re.IGNORECASE,
)


async def run_external_editor(screen: Screen, text: str, editor_command: str | None) -> str:
    """Open `text` in `editor_command`, which defaults to `$VISUAL`, `$EDITOR`, nano or vi, and return the result."""
    command = editor_command or os.environ.get("VISUAL") or os.environ.get("EDITOR") or shutil.which("nano") or "vi"
    with tempfile.TemporaryDirectory(prefix="pi-") as directory:
        path = Path(directory, "prompt.md")
        path.write_text(text, "utf-8")
        command_line = f"{command} {shlex.quote(str(path))}"
        async with screen.release_terminal() as output:
            # Ctrl+C in the editor also sends SIGINT to this process.
            previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
            previous_wakeup_fd = signal.set_wakeup_fd(-1)
            try:
                exit_code = subprocess.call(command_line, shell=True, stdout=output, stderr=output)
            finally:
                signal.set_wakeup_fd(previous_wakeup_fd)
                signal.signal(signal.SIGINT, previous_handler)
        if exit_code:
            raise PiError(f"The editor ({command}) exited with code {exit_code}, so the text is unchanged.")
        return read_text(path).rstrip("\n")


async def suspend_process(screen: Screen) -> None:
    """Stop the process group with SIGTSTP, and return when it is continued."""
    async with screen.release_terminal():
        os.kill(0, signal.SIGTSTP)


async def copy_to_clipboard(screen: Screen, text: str) -> None:
    """Copy `text` with OSC 52, which also works over SSH, and with the first clipboard command that succeeds."""
    screen.write_raw(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07")
    for command in _CLIPBOARD_COMMANDS:
        if not shutil.which(command[0]):
            continue
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        await process.communicate(text.encode())
        if process.returncode == 0:
            return


def save_clipboard_image(directory: Path) -> Path:
    """Save the clipboard's image as a PNG file in `directory`, and return its path."""
    try:
        image = ImageGrab.grabclipboard()
    except (NotImplementedError, OSError) as error:
        raise PiError(f"Cannot read the clipboard: {error}") from None
    if not isinstance(image, Image.Image):
        raise PiError("The clipboard does not contain an image.")
    path = directory / f"{os.urandom(4).hex()}.png"
    image.save(path)
    return path


def find_image_paths(text: str, cwd: Path) -> list[str]:
    """Return the paths of existing images in `text`: bare, after `@`, or quoted or escaped as by drag and drop."""
    resolved_paths = {}
    for line in text.split("\n"):
        if len(line) < 4000:
            for double_quoted, single_quoted, unquoted in _IMAGE_PATH.findall(line):
                name = double_quoted or single_quoted or unquoted.replace("\\ ", " ")
                resolved_paths[name] = resolve_path(name, cwd)
    return [
        name for name, path in resolved_paths.items() if os.path.isfile(path) and path.stat().st_size <= MAX_IMAGE_BYTES
    ]
