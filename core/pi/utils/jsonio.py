"""Fast JSON encoding and decoding that accepts the lone surrogates which JavaScript programs write."""

import json
from typing import Any

import msgspec

from pi.utils.text import replace_surrogates


def encode_json(value: object) -> bytes:
    """Return `value`, which is JSON data or a struct, as compact UTF-8 JSON. Lone surrogates become U+FFFD."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return replace_surrogates(
            json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        ).encode()


class JsonDecoder[T]:
    """A reusable decoder of JSON into `type`, which is any type that msgspec supports."""

    def __init__(self, type: type[T]) -> None:
        self._type = type
        self._decoder = msgspec.json.Decoder(type)

    def decode(self, data: bytes | str) -> T:
        """Return the value that `data` encodes. Raises `ValueError` if it is malformed or has another type."""
        value: T
        try:
            try:
                value = self._decoder.decode(data)
            except msgspec.DecodeError, UnicodeError:
                value = msgspec.convert(json.loads(data, strict=False), self._type)
        except RecursionError:
            raise ValueError("JSON is nested too deeply") from None
        return value


decode_object = JsonDecoder(dict[str, Any]).decode
