"""In-place edits of a JSON object's text that preserve its comments and formatting."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_TOKEN = re.compile(r'//[^\n]*|/\*[\s\S]*?\*/|("(?:[^"\\]|\\.)*"|[\w.+-]+|\S)')
_DEPTH_CHANGES = {"{": 1, "[": 1, "}": -1, "]": -1}


class _Member(NamedTuple):
    """The key of an object member and its offsets in the text."""

    key: str
    start: int
    value_start: int
    value_end: int
    comma: int | None


def _iter_tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if token[1])


def _parse_members(text: str, open_offset: int) -> tuple[list[_Member], int]:
    """Return the members of the object that opens at `open_offset`, and the offset of its closing brace."""
    tokens = _iter_tokens(text, open_offset + 1)
    members = []
    token = next(tokens)
    while token[0] != "}":
        key = token
        next(tokens)  # the colon
        first_token = last_token = next(tokens)
        depth = _DEPTH_CHANGES.get(first_token[0], 0)
        while depth:
            last_token = next(tokens)
            depth += _DEPTH_CHANGES.get(last_token[0], 0)
        token = next(tokens)
        comma = None
        if token[0] == ",":
            comma = token.start()
            token = next(tokens)
        members.append(_Member(json.loads(key[0]), key.start(), first_token.start(), last_token.end(), comma))
    return members, token.start()


def _get_indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line.removesuffix(line.lstrip())


def _encode_value(value: object, indent: str) -> str:
    return json.dumps(value, indent="\t" if "\t" in indent else 2, ensure_ascii=False).replace("\n", f"\n{indent}")


def _add_member(text: str, open_offset: int, key: str, value: object) -> str:
    members, close_offset = _parse_members(text, open_offset)
    outer_indent = _get_indent(text, open_offset)
    indent = max(_get_indent(text, members[-1].start) if members else "", outer_indent)
    if indent == outer_indent:
        indent += "  "
    prefix = text[:close_offset].rstrip()
    if members and members[-1].comma is None:
        prefix = f"{prefix[: members[-1].value_end]},{prefix[members[-1].value_end :]}"
    member_text = f"{_encode_value(key, indent)}: {_encode_value(value, indent)}"
    return f"{prefix}\n{indent}{member_text}\n{outer_indent}{text[close_offset:]}"


def _remove_member(text: str, members: list[_Member], index: int) -> str:
    member = members[index]
    prefix = text[: member.start].rstrip(" \t")
    suffix = text[member.value_end :]
    if member.comma is not None:
        suffix = text[member.value_end : member.comma] + text[member.comma + 1 :]
    elif index and (comma := members[index - 1].comma):
        prefix = prefix[:comma] + prefix[comma + 1 :]
    if prefix.endswith("\n") and suffix.lstrip(" \t").startswith("\n"):  # the line held nothing else
        suffix = suffix.partition("\n")[2]
    return prefix + suffix


def _update_object(text: str, open_offset: int, old_object: dict[str, Any], new_object: dict[str, Any]) -> str:
    for key in old_object | new_object:
        if key in old_object and key in new_object and old_object[key] == new_object[key]:
            continue
        members, _ = _parse_members(text, open_offset)
        indexes = [index for index, member in enumerate(members) if member.key == key]
        if key not in new_object:
            for index in reversed(indexes):
                text = _remove_member(text, _parse_members(text, open_offset)[0], index)
        elif key not in old_object:
            text = _add_member(text, open_offset, key, new_object[key])
        elif isinstance(old_object[key], dict) and isinstance(new_object[key], dict):
            text = _update_object(text, members[indexes[-1]].value_start, old_object[key], new_object[key])
        else:
            member = members[indexes[-1]]  # the last duplicate of a key takes precedence
            value = _encode_value(new_object[key], _get_indent(text, member.start))
            text = text[: member.value_start] + value + text[member.value_end :]
    return text


def rewrite_json(text: str, old_object: dict[str, Any], new_object: dict[str, Any]) -> str:
    """Return `text`, which encodes `old_object` or has only comments, minimally edited to encode `new_object`."""
    if not any(_iter_tokens(text, 0)):
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    return _update_object(text, next(_iter_tokens(text, 0)).start(), old_object, new_object)
