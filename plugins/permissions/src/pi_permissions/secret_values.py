"""Extraction of the secret values from the text of an env file or another credential file."""

import contextlib
import os
import re
lazy import binascii

from pi.utils import find_secrets, is_credential_name
lazy from pi_permissions.data_files import load_data_file
lazy from pi_permissions.policy.patterns import PatternSet

MIN_LENGTH = 8
_QUOTED_VALUE = r""""((?:[^"\\]|\\.)*)"|'([^']*)'"""
_ENV_ASSIGNMENT = rf"(?m)^[ \t#]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*(?:{_QUOTED_VALUE}|(.*))"
_SHELL_ASSIGNMENT = rf"(?<![\w$])(\w+)=(?:{_QUOTED_VALUE}|((?:[^\s;\\]|\\.)+))"
_ASSIGNMENT = rf"""(?<![\w.-])([\w.-]++)["']?[ \t]*[=:][ \t]*(?=(?:{_QUOTED_VALUE}|(.{{0,8192}})))"""
"""INI, YAML, JSON, TOML and properties. The value is a lookahead, because one line may hold several assignments."""
_POSITIONAL_FORMATS = {
    "netrc": r"""\bpassword\s+"?([^\s"]+)""",
    "pgpass": r"(?m)^(?:(?:[^:\\\n]|\\.)*:){4}(.+)",
    ".xml": r"<(?:password|passphrase|master)>\s*([^<]+?)\s*</",
    "token": r"\A\s*(\S+)\s*\Z",
    ".key": r"\A\s*(\S+)\s*\Z",
}
"""Maps a file name suffix to the pattern of a secret that is not in an assignment."""
_OTHER_CREDENTIAL_NAMES = r"(?i)_?auth|client-key-data|:?\w+_api_key|(?:store|key)pass"
_RANDOM_TOKEN = r"(?=[\w+/=-]{20,}$).*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}"


def is_credential(name: str, value: str) -> bool:
    """Return whether the variable `name` holds a credential."""
    if len(value) < MIN_LENGTH or not is_credential_name(name):
        return False
    return name.upper() not in PatternSet(load_data_file("masking")["exemptNames"])


def is_exempt_value(value: str) -> bool:
    """Return whether `value` is a common word, a round number, a reference or the path of a file."""
    is_path = value.startswith(("/", "~/", "./")) and os.path.exists(os.path.expanduser(value))
    return (
        is_path
        or bool(re.fullmatch(r"\d{1,8}000|\$\{\w+\}|\$[A-Z_]+|\$\(.*\)|-----.*-----", value))
        or value.lower() in load_data_file("masking")["exemptValues"]
    )


def extract_env_values(text: str) -> set[str]:
    """Return the values of an env file that are named like a credential, shaped like a secret, or random."""
    values = set(find_secrets(text))
    for name, double_quoted, single_quoted, unquoted in re.findall(_ENV_ASSIGNMENT, text):
        value = double_quoted or single_quoted or _strip_comment(unquoted)
        if _is_secret_assignment(name, value):
            values.add(value)
    return _add_variants(values)


def extract_credential_values(path: str, text: str) -> set[str]:
    """Return the secret values in `text`, which is the content of the credential file `path`."""
    if os.path.basename(path).startswith(".envrc"):
        return _extract_shell_values(text)
    if ".env" in os.path.basename(path).lower():
        return extract_env_values(text)
    values = set(find_secrets(text))
    for name, double_quoted, single_quoted, unquoted in re.findall(_ASSIGNMENT, text):
        value = double_quoted or single_quoted or _strip_comment(unquoted)
        if _is_prose(value):
            continue
        if is_credential(name, value) or re.fullmatch(_OTHER_CREDENTIAL_NAMES, name):
            values.add(value)
        if name == "_password":  # npm stores it as Base64
            with contextlib.suppress(ValueError):
                values.add(binascii.a2b_base64(value, strict_mode=True).decode())
    for suffix, pattern in _POSITIONAL_FORMATS.items():
        if path.endswith(suffix):
            values.update(re.findall(pattern, text))
    return _add_variants(values)


def _extract_shell_values(text: str) -> set[str]:
    """Like `extract_env_values`, for a shell script, where a line may hold several assignments or a default."""
    values = set(find_secrets(text))
    for name, double_quoted, single_quoted, unquoted in re.findall(_SHELL_ASSIGNMENT, text):
        value = double_quoted or single_quoted or unquoted
        if default := re.fullmatch(r"""\$\{\w+:?[-=]["']?(.*?)["']?\}""", value):
            value = default[1]
        if not value.startswith(("$(", "`")) and _is_secret_assignment(name, value):
            values.add(value)
    return _add_variants(values)


def _is_secret_assignment(name: str, value: str) -> bool:
    return is_credential(name, value) or (len(value) < 1000 and bool(re.match(_RANDOM_TOKEN, value, re.ASCII)))


def _is_prose(value: str) -> bool:
    """Return whether `value` looks like a label in a translation file, such as `Confirm password`."""
    return (" " in value or not value.isascii()) and not re.search(r"[\d@#$^*_+=]", value)


def _strip_comment(value: str) -> str:
    return re.split(r"\s#", value)[0].strip().strip("`")


def _add_variants(values: set[str]) -> set[str]:
    """Add each value without its escapes, and each of its lines, because a search prints single lines."""
    values = values | {re.sub(r"""\\(["\\$:])""", r"\1", value) for value in values}
    return values | {line.strip() for value in values for line in re.split(r"\n|\\n", value)}
