"""Splitting of long text into chunks."""

from collections.abc import Iterator


def split_text(text: str, size: int) -> Iterator[str]:
    """Yield chunks of at most `size` characters that concatenate to `text`, split after a paragraph, line or word."""
    start = 0
    while len(text) - start > size:
        boundaries = (
            (text.rfind(separator, start + size // 2, start + size), separator)
            for separator in ("\n\n", "\n", " ", ",", "。")
        )
        end = next((offset + len(separator) for offset, separator in boundaries if offset != -1), start + size)
        yield text[start:end]
        start = end
    if start < len(text):
        yield text[start:]
