"""Determining the character encoding of bytes. Guesses come from charset-normalizer."""

import codecs
from typing import NamedTuple

lazy import charset_normalizer
lazy from charset_normalizer.utils import any_specified_encoding

from pi.utils.errors import PiError

BOM = "\ufeff"
"""The byte order mark, as a character."""
BINARY_PROBE_BYTES = 4096
"""Data is binary if this many leading bytes decode to text that contains NUL."""
_DECLARATION_BYTES = 1024

_UNICODE_BOMS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
"""In the order in which BOMs are compared: the BOM of UTF-16-LE is a prefix of that of UTF-32-LE."""
_LEGACY_ENCODINGS = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r", "latin_1"),
    *("cp866", "cp932", "euc_jp", "gb18030", "cp950", "cp949"),
)
"""Candidates for a guess. On short files, rarer encodings score as well as the correct one."""


class TextEncoding(NamedTuple):
    """An encoding under which a BOM is the ordinary character U+FEFF, so that it survives a round trip."""

    name: str
    """The canonical name of a Python codec."""
    is_guess: bool = False
    """False if the data has a BOM or is valid UTF-8, or if the caller named the encoding."""

    @property
    def is_wide(self) -> bool:
        """Whether this is UTF-16 or UTF-32, in which ASCII text contains NUL bytes."""
        return self.name.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        """The error handler with which invalid data is decoded and encoded again without loss."""
        return "surrogatepass" if self.is_wide else "surrogateescape"


def find_bom_encoding(data: bytes) -> str | None:
    """Return the encoding that a BOM at the start of `data` declares, or `None` if there is no BOM."""
    return next((name for name, bom in _UNICODE_BOMS.items() if data.startswith(bom)), None)


def detect_encoding(data: bytes) -> TextEncoding:
    """Return the encoding of `data`: that of its BOM, else UTF-8 where it applies, else a guess."""
    if declared := find_bom_encoding(data):
        return TextEncoding(declared)
    if b"\x1b$" in data and data.isascii():  # the escape sequence that starts multi-byte text in ISO-2022-JP
        return TextEncoding("iso2022_jp", is_guess=True)
    has_nul = b"\0" in data[:BINARY_PROBE_BYTES]
    if not has_nul and _is_mostly_valid(data, "utf-8"):
        return TextEncoding("utf-8", is_guess=find_invalid_byte(data, "utf-8") is not None)
    matches = charset_normalizer.from_bytes(data, cp_isolation=list(_UNICODE_BOMS if has_nul else _LEGACY_ENCODINGS))
    best = matches.best()
    if best is None:
        return TextEncoding("utf-8", is_guess=True)
    # The library breaks ties alphabetically or by multi-byte usage. Windows-1252 is far more common than either.
    for match in matches:
        if "cp1252" in match.could_be_from_charset and match.chaos <= best.chaos and match.coherence >= best.coherence:
            return TextEncoding("cp1252", is_guess=True)
    return TextEncoding(codecs.lookup(best.encoding).name, is_guess=True)


def select_encoding(data: bytes, requested: str | None) -> TextEncoding:
    """Return the `requested` encoding, or the detected one if `requested` is `None`.

    Raises:
        PiError: If `requested` is not a text encoding, or `data` is not in that encoding.
    """
    detected = detect_encoding(data)
    if not requested:
        return detected
    try:
        name = codecs.lookup(requested).name.removesuffix("-sig")
        "".encode(name)
    except LookupError, ValueError:
        raise PiError(f"Unknown encoding {requested!r}. Expected a name such as utf-8, cp1252 or shift_jis.") from None
    if name in ("utf-16", "utf-32"):  # these codecs would rewrite the BOM and the byte order
        name = detected.name if detected.name.startswith(name) else f"{name}-le"
    is_certain = not (detected.is_guess or data.isascii())
    is_possible = _is_mostly_valid(data, name) and (b"\0" in data or not TextEncoding(name).is_wide)
    if data and name != detected.name and (is_certain or not is_possible):
        certainty = "is" if is_certain else "is probably"
        raise PiError(f"The file is not in {requested}: it {certainty} {detected.name}. To convert it, use iconv.")
    if data and not (is_certain or is_possible):
        raise PiError(f"The file is not in {requested}, and its encoding could not be detected.")
    return TextEncoding(name)


def find_declared_encoding(data: bytes) -> str | None:
    """Return the encoding that a coding comment, XML declaration or `meta` tag at the start of `data` names."""
    name = any_specified_encoding(data, search_zone=_DECLARATION_BYTES)
    return codecs.lookup(name).name if name else None


def find_invalid_byte(data: bytes, encoding: str) -> int | None:
    """Return the offset of the first byte of `data` that is invalid in `encoding`, or `None`."""
    try:
        data.decode(encoding)
    except UnicodeDecodeError as error:
        return error.start
    return None


def is_binary(data: bytes, encoding: TextEncoding) -> bool:
    """Return whether `data` starts with something other than text in `encoding`."""
    return "\0" in data[:BINARY_PROBE_BYTES].decode(encoding.name, "replace")


def _is_mostly_valid(data: bytes, encoding: str) -> bool:
    """Return whether `data` is valid in `encoding`, or is UTF-8 with fewer errors than non-ASCII characters."""
    if find_invalid_byte(data, encoding) is None:
        return True
    if encoding != "utf-8":
        return False
    valid_text = data.decode(encoding, "ignore")
    invalid_byte_count = len(data) - len(valid_text.encode())
    return invalid_byte_count < len(valid_text) - len(valid_text.encode("ascii", "ignore"))
