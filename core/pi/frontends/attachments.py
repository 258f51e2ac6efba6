"""Files that the user attaches to a prompt with `@`."""

from collections.abc import Iterable
lazy from html import escape

from pi.host.session import Session
from pi.model.images import MAX_IMAGE_BYTES, is_image, load_image
from pi.types.messages import Image
from pi.utils.encoding import detect_encoding
from pi.utils.errors import PiError, describe_error
from pi.utils.files import MAX_TEXT_BYTES, decode_text, read_bytes
from pi.utils.paths import resolve_path


async def load_attachments(session: Session, file_names: Iterable[str]) -> tuple[str, list[Image]]:
    """Return the prompt preface, with one `<file>` element for each of `file_names`, and the images among them.

    Naming a file counts as approval of a gate's `Ask`, but does not override a `Deny`.
    """
    context = session.get_context("builtin:attachments")
    preface = ""
    images = []
    for file_name in file_names:
        path = resolve_path(file_name, session.cwd)
        try:
            if denial := await context.get_read_denial(path):
                raise PiError(denial)
            data = read_bytes(path, MAX_IMAGE_BYTES)
            if is_image(data):
                images.append(load_image(data))
                body = "(attached as an image)"
                if context.settings.host.images.block_images:
                    context.warn(f"@{file_name} is not sent to the model, because `images.blockImages` is on.")
            else:
                body = _decode_attachment(data)
        except (OSError, PiError) as error:
            raise PiError(f"Cannot attach @{file_name}. {describe_error(error)}") from None
        preface += f'<file name="{escape(str(path))}">\n{body}\n</file>\n'
    return preface, images


def _decode_attachment(data: bytes) -> str:
    """Return `data` as text, followed by the name of its encoding if that was guessed."""
    if len(data) > MAX_TEXT_BYTES or "\0" in (text := decode_text(data)):
        raise PiError(f"Expected an image, or a text file of at most {MAX_TEXT_BYTES // 2**20} MB.")
    text = text.removesuffix("\n")
    encoding = detect_encoding(data)
    if encoding.is_guess:
        text += f"\n[Encoding: {encoding.name} (guessed).]"
    return text
