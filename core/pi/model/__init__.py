"""The model catalog, credentials and HTTP client. Exports the helpers for writing a provider."""

lazy from pi.model.catalog import Choice, ModelCatalog, split_thinking_level
lazy from pi.model.client import ReplyEventHandler, translate_provider_errors
lazy from pi.model.credentials import Credentials
lazy from pi.model.errors import FailureKind
lazy from pi.model.history import estimate_tokens, to_user_content, to_wire_messages
lazy from pi.model.http import create_stream_error, extract_error_message
lazy from pi.model.images import MAX_IMAGE_BYTES, is_image, load_image
lazy from pi.model.login_store import RenewCallback
lazy from pi.model.oauth import open_browser
lazy from pi.model.request import EncodingCache
lazy from pi.model.spec import PositiveInt, Price, PriceTier, Rates
lazy from pi.types.messages import get_blocks, get_text

__all__ = [
    "MAX_IMAGE_BYTES",
    "Choice",
    "Credentials",
    "EncodingCache",
    "FailureKind",
    "ModelCatalog",
    "PositiveInt",
    "Price",
    "PriceTier",
    "Rates",
    "RenewCallback",
    "ReplyEventHandler",
    "create_stream_error",
    "estimate_tokens",
    "extract_error_message",
    "get_blocks",
    "get_text",
    "is_image",
    "load_image",
    "open_browser",
    "split_thinking_level",
    "to_user_content",
    "to_wire_messages",
    "translate_provider_errors",
]
