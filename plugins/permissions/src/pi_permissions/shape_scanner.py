"""Masking by shape: selection of the secret-shaped values in tool output that are treated as secrets."""

import os
import re
from collections.abc import Iterator, Mapping

from pi import AssistantMessage, Context, ToolCall
from pi.utils import find_repository_root, find_secret_spans, find_secrets
lazy from pi_permissions.committed_secrets import CommittedSecrets
lazy from pi_permissions.secret_values import is_exempt_value

_PLACEHOLDER = r"\$\w+$|%(?:\(\w+\))?s$|%\w+%$|.*(?:\{.*\}|\[.*\]|\$\(|\*\*\*|\.\.\.|…|(?i:x{5}|example))"
"""A variable, a format field or an ellipsis in the position of a secret."""
_MIN_REMEMBERED_LENGTH = 20
_MAX_REMEMBERED_VALUES = 200
"""Bounds the size of the masker's index when a log contains thousands of tokens."""


class ShapeScanner:
    """A `SecretScanner` for a session and its children.

    It exempts placeholders, values in committed files, and values that the model wrote itself.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._committed_secrets: CommittedSecrets | None = None
        self._model_written_values: set[str] = set()
        self._has_read_history = False
        self._recent_paths: list[str] = []
        self.masked_values: frozenset[str] = frozenset()
        """The long values masked so far. Reporting them as known also masks their encodings and single key lines."""

    def __call__(self, text: str) -> list[tuple[int, int]]:
        spans = find_secret_spans(text)
        if not spans:
            return spans
        self._read_history()
        values = {text[start:end] for start, end in spans} - self._model_written_values
        values = {value for value in values if not (re.match(_PLACEHOLDER, value) or is_exempt_value(value))}
        if values and (committed_secrets := self._get_committed_secrets()):
            values -= committed_secrets.select_committed(values, self._recent_paths)
        self._remember_values(values)
        return [(start, end) for start, end in spans if text[start:end] in values]

    def observe_call(self, call: ToolCall) -> None:
        """Record the values and the paths of a call that is about to run."""
        if self._committed_secrets:
            self._committed_secrets.reset_time_limit()
        elif any(effect.kind in ("shell", "code", "mcp") for effect in call.effects):
            self._get_committed_secrets()  # records HEAD before this call can create a commit
        self._recent_paths = [os.path.realpath(effect.path) for effect in call.effects if effect.path]
        if call.origin == "agent":
            self._model_written_values.update(_find_argument_secrets(call.args))

    def _remember_values(self, values: set[str]) -> None:
        for value in values:
            if len(self.masked_values) >= _MAX_REMEMBERED_VALUES:
                return
            if len(value) >= _MIN_REMEMBERED_LENGTH:
                self.masked_values |= {value}

    def _get_committed_secrets(self) -> CommittedSecrets | None:
        if self._committed_secrets is None and (root := find_repository_root(self._ctx.cwd)):
            self._committed_secrets = CommittedSecrets(os.path.realpath(root))
        return self._committed_secrets

    def _read_history(self) -> None:
        """Record the values in the calls of a resumed session."""
        if not self._has_read_history:
            self._has_read_history = True
            for message in self._ctx.session.messages:
                if isinstance(message, AssistantMessage):
                    self._model_written_values.update(
                        _find_argument_secrets([call.arguments for call in message.calls])
                    )


def _find_argument_secrets(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from find_secrets(value)
    elif isinstance(value, Mapping):
        yield from _find_argument_secrets(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_argument_secrets(item)
