"""Checking the values that plugin code returns and the exceptions that it raises."""

import asyncio
import inspect
from collections.abc import Iterable
from types import UnionType
from typing import Any, get_args

from pi.utils.errors import PiError


async def await_if_needed(value: Any) -> Any:
    """Return the result of a function that may be `def` or `async def`, given the `value` that calling it returned."""
    if inspect.isawaitable(value):
        return await value
    return value


def is_plugin_failure(error: BaseException) -> bool:
    """Return whether `error` is a failure of the called code, as opposed to a request to stop the current task."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    return isinstance(error, Exception | SystemExit)


def check_type(value: object, expected_type: Any) -> Any:
    """Return `value`. Raises `PiError` if it is not an instance of `expected_type`."""
    if isinstance(value, expected_type):
        return value
    options = get_args(expected_type) if isinstance(expected_type, UnionType) else [expected_type]
    expected_name = " or ".join(option.__name__ for option in options)
    if inspect.isfunction(value) and expected_name == "Tool":
        raise PiError(f"{value.__name__} is a plain function. Mark it @tool.")
    raise PiError(f"Expected {expected_name}, got {type(value).__name__}.")


def check_item_types(values: Any, item_type: Any) -> list[Any]:
    """Return `values` as a list. Raises `PiError` if it is not an iterable of `item_type`."""
    if isinstance(values, (str, item_type)) or not isinstance(values, Iterable):
        raise PiError(f"Expected a list, got {type(values).__name__}.")
    return [check_type(value, item_type) for value in values]
