"""Encrypted envelopes, in which a client stores the provider data that a model needs to continue its reasoning."""

import base64
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Meta, Struct

from pi import Model, Text, Thinking, ToolUse
from pi.utils import FileLock, JsonDecoder, JsonStore, encode_json

DETAIL_TYPE = "reasoning.encrypted"
_PREFIX = "pi1."
_KEY_BYTES = 32
_NONCE_BYTES = 12

Block = Text | Thinking | ToolUse


class _KeyFile(Struct):
    """The content of `envelope-key.json`."""

    version: Literal[1]
    key: Annotated[bytes, Meta(min_length=_KEY_BYTES, max_length=_KEY_BYTES)]


class NativeReply(Struct):
    """A reply's content exactly as the provider's `api` returned it."""

    api: str
    content: list[Block]


_decode_reply = JsonDecoder(NativeReply).decode


def get_public_call_id(call_id: str) -> str:
    """Return `call_id` without the `|ITEM_ID` suffix of the Responses APIs, which is valid only with its reasoning."""
    return call_id.partition("|")[0] or call_id


def has_native_data(block: Block) -> bool:
    """Return whether `block` has data that the client does not receive, or may not send back."""
    if isinstance(block, ToolUse):
        return bool(block.thought_signature) or get_public_call_id(block.id) != block.id
    return isinstance(block, Thinking) or bool(block.text_signature)


class EnvelopeCodec:
    """Encrypts and decrypts envelopes with AES-256-GCM, each bound to one model."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return a codec with the key in `path`, generating the key if the file does not exist."""
        store = JsonStore(path, _KeyFile)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                store.write(_KeyFile(1, os.urandom(_KEY_BYTES)))
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        return cls(store.read().key)

    def encrypt_reply(self, model: Model, content: list[Block]) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return _encode_envelope(
            nonce
            + self._cipher.encrypt(nonce, encode_json(NativeReply(model.api, content)), _build_associated_data(model))
        )

    def decrypt_reply(self, model: Model, envelope: str) -> NativeReply | None:
        """Return the reply in `envelope`, or `None` unless it is exactly a result of `encrypt_reply` for `model`."""
        try:
            payload = base64.urlsafe_b64decode(envelope.removeprefix(_PREFIX))
            plaintext = self._cipher.decrypt(
                payload[:_NONCE_BYTES], payload[_NONCE_BYTES:], _build_associated_data(model)
            )
        except ValueError, InvalidTag:
            return None
        return _decode_reply(plaintext) if _encode_envelope(payload) == envelope else None


def _encode_envelope(payload: bytes) -> str:
    return _PREFIX + base64.urlsafe_b64encode(payload).decode()


def _build_associated_data(model: Model) -> bytes:
    return encode_json([_PREFIX, model.ref])
