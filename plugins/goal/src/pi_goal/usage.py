"""Measuring a session's own usage, and the log through which several processes charge one goal."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from pi import Context, Usage, UsageEntry
from pi.utils import JsonDecoder, create_private_directory, encode_json


class Charge(Struct, frozen=True):
    """Usage that counts against a goal. `tokens` is output plus all input that was not read from the cache."""

    tokens: int = 0
    cost: float = 0

    def __add__(self, other: Charge) -> Charge:
        return Charge(self.tokens + other.tokens, self.cost + other.cost)


class UsageCounter:
    """Counts the usage of one session's replies and one-shot calls. Each child session has its own counter.

    Args:
        ctx: This plugin's context for the session.
        on_usage: Called after a child or a one-shot call has added to `session.usage`.
    """

    def __init__(self, ctx: Context, on_usage: Callable[[], None]) -> None:
        self._session = ctx.session
        self._on_usage = on_usage
        self._counted_usage: Usage = ctx.session.usage
        ctx.subscribe_usage(self._exclude_child_usage)

    def _exclude_child_usage(self) -> None:
        entry = next(self._session.log.find_entries(UsageEntry, anywhere=True), None)
        if entry and (entry.kind == "child" or entry.kind.startswith("subagent:")):
            self._counted_usage += entry.usage
        self._on_usage()

    def take_charge(self) -> Charge:
        """Return the usage since the previous call."""
        usage = self._session.usage - self._counted_usage
        self._counted_usage = self._session.usage
        tokens = usage.input + usage.cache_write + usage.output
        return Charge(tokens, usage.cost.total) if tokens or usage.total_tokens else Charge()


class UsageLog:
    """An append-only file with one `Charge` per line. Appending needs no lock, unlike writing the goal file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append_charge(self, charge: Charge) -> None:
        """Append `charge`, or raise `OSError`. The leading newline terminates a partial line left by a full disk."""
        create_private_directory(self._path.parent)
        with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(b"\n" + encode_json(charge))

    def read_charges(self, offset: int) -> tuple[Charge, int]:
        """Return the sum of the charges after byte `offset`, and the offset after the last valid one."""
        try:
            with self._path.open("rb") as file:
                file.seek(offset)
                data = file.read()
        except FileNotFoundError, NotADirectoryError:
            return Charge(), offset
        total = Charge()
        line_end = offset
        decoder = JsonDecoder(Charge)
        for line in data.split(b"\n"):
            line_end += len(line)
            with contextlib.suppress(ValueError):
                total += decoder.decode(line)
                offset = line_end
            line_end += 1
        return total, offset
