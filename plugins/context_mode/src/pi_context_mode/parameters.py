"""The parameter types that the tool definitions share with their implementations."""

from typing import Literal

from msgspec import Struct

Language = Literal["shell", "python", "javascript"]


# One command of `ctx_batch_execute`. A docstring would be added to the tool's schema, and so to every request.
class BatchCommand(Struct):
    label: str
    command: str
