"""Decoding a file for `edit` and `write`, and encoding the new text without changing any other byte."""

import codecs
import re

from pi import MASK, PiError
from pi.utils import BOM, TextEncoding, find_declared_encoding, select_encoding


class TextFile:
    """The content of a file that is about to be replaced."""

    def __init__(self, data: bytes, requested_encoding: str | None) -> None:
        """Decode `data`. Raises `PiError` if it is not in `requested_encoding`, or cannot be decoded without loss."""
        self._data = data
        self._is_encoding_requested = bool(requested_encoding)
        self.encoding = select_encoding(data, requested_encoding)
        try:
            self.text = data.decode(self.encoding.name, self.encoding.errors)
            """Includes the BOM. Undecodable bytes are lone surrogates."""
        except UnicodeDecodeError as error:
            raise PiError(f"It is not valid {self.encoding.name} at byte {error.start}: {error.reason}.") from None

    def encode(self, new_text: str) -> bytes:
        """Return `new_text` in the file's encoding, with the file's BOM.

        Raises:
            PiError: If `new_text` adds a mask marker, or a character whose encoded form is unknown or does not exist.
        """
        if new_text.count(MASK) > self.text.count(MASK):
            raise PiError(
                f"The text holds {MASK}, which stands for a hidden secret, and writing it would destroy the real "
                "value. Use edit on the parts around it."
            )
        if self.text.startswith(BOM) and not new_text.startswith(BOM):
            new_text = BOM + new_text
        if self.encoding.is_guess:
            self._check_no_new_characters(new_text)
        elif not self._is_encoding_requested and self._data.isascii() and not new_text.isascii():
            self._check_declared_encoding(new_text)
        try:
            if self._encode(self.text) == self._data:
                return self._encode(new_text)
            return self._encode_with_original_bytes(new_text)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise PiError(
                f"{character!r} does not exist in {self.encoding.name}. Use an escape, or convert the file with iconv."
            ) from None

    def _encode(self, text: str) -> bytes:
        return text.encode(self.encoding.name, self.encoding.errors)

    def _check_declared_encoding(self, new_text: str) -> None:
        """Refuse the first non-ASCII character of a text that declares another encoding than UTF-8."""
        declared_encoding = find_declared_encoding(new_text.encode("ascii", "ignore"))
        if declared_encoding not in (None, "utf-8"):
            raise PiError(
                f"Its text declares the encoding {declared_encoding}, and the new text is not ASCII. "
                "Repeat the call with the `encoding` argument."
            )

    def _check_no_new_characters(self, new_text: str) -> None:
        added = [character for character in set(new_text) - set(self.text) if not character.isascii()]
        if added:
            raise PiError(
                f"Its encoding is only guessed to be {self.encoding.name}, and {min(added)!r} does not occur in it. "
                "Check that the file reads correctly, then repeat the call with the `encoding` argument."
            )

    def _encode_with_original_bytes(self, new_text: str) -> bytes:
        """Encode with the byte sequences that the file uses. In cp932, for example, some characters have two."""
        name = self.encoding.name
        sequences: dict[str, bytes] = {}
        decoder = codecs.getincrementaldecoder(name)(self.encoding.errors)
        start = 0
        for end in range(1, len(self._data) + 1):
            if character := decoder.decode(self._data[end - 1 : end]):
                sequences[character] = self._data[start:end]
                start = end
        overrides = {character: data for character, data in sequences.items() if self._encode(character) != data}
        separator = re.compile(f"({'|'.join(map(re.escape, overrides))})")

        def encode_text(text: str) -> bytes:
            return b"".join(overrides.get(part) or self._encode(part) for part in separator.split(text))

        if encode_text(self.text) != self._data:
            raise PiError(f"It cannot be encoded as {name} again without changing other bytes. Convert it with iconv.")
        return encode_text(new_text)


def describe_encoding(encoding: TextEncoding) -> str:
    """Return the name of `encoding` for a tool result, with a hint if it is a guess."""
    if encoding.is_guess:
        return f"{encoding.name} (guessed; if the text is garbled, pass `encoding`)"
    return encoding.name
