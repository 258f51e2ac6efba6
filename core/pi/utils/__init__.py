"""Helpers that are independent of the agent: files, locks, configuration files, secrets and text."""

lazy from pi.utils.config_files import (
    convert_data,
    merge_mappings,
    normalize_keys,
    read_config_file,
    read_front_matter,
    read_optional_text,
)
lazy from pi.utils.encoding import (
    BOM,
    TextEncoding,
    find_bom_encoding,
    find_declared_encoding,
    is_binary,
    select_encoding,
)
lazy from pi.utils.errors import describe_error, format_suggestion
lazy from pi.utils.files import MAX_TEXT_BYTES, atomic_write, create_private_directory, open_regular_file, read_bytes
lazy from pi.utils.json_store import JsonStore, check_format_version
lazy from pi.utils.jsonio import JsonDecoder, encode_json
lazy from pi.utils.locks import DirectoryLock, FileLock
lazy from pi.utils.paths import build_python_command, find_repository_root, get_shipped_path, resolve_path
lazy from pi.utils.redaction import find_secrets, is_credential_name, redact_secrets, strip_url_credentials
lazy from pi.utils.secret_command import run_secret_command
lazy from pi.utils.secret_shapes import Span, find_secret_spans
lazy from pi.utils.staging import remove_stale_staging_files
lazy from pi.utils.text import (
    count_lines,
    escape_controls,
    format_count,
    format_table,
    replace_surrogates,
    strip_ansi,
    truncate_text,
)

__all__ = [
    "BOM",
    "MAX_TEXT_BYTES",
    "DirectoryLock",
    "FileLock",
    "JsonDecoder",
    "JsonStore",
    "Span",
    "TextEncoding",
    "atomic_write",
    "build_python_command",
    "check_format_version",
    "convert_data",
    "count_lines",
    "create_private_directory",
    "describe_error",
    "encode_json",
    "escape_controls",
    "find_bom_encoding",
    "find_declared_encoding",
    "find_repository_root",
    "find_secret_spans",
    "find_secrets",
    "format_count",
    "format_suggestion",
    "format_table",
    "get_shipped_path",
    "is_binary",
    "is_credential_name",
    "merge_mappings",
    "normalize_keys",
    "open_regular_file",
    "read_bytes",
    "read_config_file",
    "read_front_matter",
    "read_optional_text",
    "redact_secrets",
    "remove_stale_staging_files",
    "replace_surrogates",
    "resolve_path",
    "run_secret_command",
    "select_encoding",
    "strip_ansi",
    "strip_url_credentials",
    "truncate_text",
]
