"""The hook dispatcher, which awaits, isolates, validates and combines every hook call."""

import contextlib
import inspect
import os
import sys
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any, Protocol

from pi.hooks.registry import HookImplementation, PluginRegistry
from pi.hooks.validation import await_if_needed, check_item_types, check_type, is_plugin_failure
from pi.types.plugins import PluginError, PluginItem
from pi.utils.errors import PiError


class NamedItem(Protocol):
    """An item that `Hooks.collect_named` deduplicates, such as a tool or a command."""

    @property
    def name(self) -> str:
        """The name, which is unique among the collected items of one class."""

    @property
    def override(self) -> bool:
        """Whether the item replaces another item of the same name."""


ErrorReporter = Callable[[PluginError], None]
"""A function that shows a plugin's error to the user."""
type ChainObserver[T] = Callable[[str, T, T], None]
"""A function that takes a plugin's name, and the value before and after that plugin's step in `Hooks.chain`."""


class Hooks:
    """Calls the implementations of a hook and combines their results. Get it from `ctx.hooks`.

    Implementations run in load order, and may be `def` or `async def`. Each receives the keyword arguments that it
    declares, and `ctx` if it declares that. One that raises or returns an invalid value is reported and skipped,
    unless `strict` is set. Every method raises `PiError` if no plugin specifies the hook.
    """

    def __init__(
        self,
        registry: PluginRegistry,
        report_error: ErrorReporter,
        get_context: Callable[[str], object] | None = None,
    ) -> None:
        self._registry = registry
        self._report_error = report_error
        self._get_context = get_context
        self._is_tracing = os.environ.get("PI_TRACE", "") not in ("", "0")

    def has_implementations(self, hook: str) -> bool:
        """Return whether any plugin implements the hook named `hook`."""
        return bool(self._registry.get_implementations(hook))

    async def iter_results[T](
        self, hook: str, check: Callable[[Any], T], /, *, strict: bool = False, **arguments: Any
    ) -> AsyncGenerator[PluginItem[T]]:
        """Yield each result that is not `None`, with its plugin. An implementation runs when the iteration reaches it.

        Args:
            hook: The name of the hook.
            check: Takes a result, and returns the value to yield or raises if the result is invalid.
            strict: Whether a failure is raised instead of reported.
            **arguments: The arguments of the hook.

        Raises:
            PluginError: If `strict` is set and an implementation fails.
        """

        def check_optional(value: Any) -> T | None:
            return None if value is None else check(value)

        for implementation in self._registry.get_implementations(hook):
            try:
                result = await self._call_implementation(hook, implementation, arguments, check_optional)
            except PluginError as error:
                if strict:
                    raise
                self._report_error(error)
            else:
                if result is not None:
                    yield PluginItem(implementation.plugin, result)

    async def collect[T](self, hook: str, type: type[T], /, **arguments: Any) -> list[PluginItem[T]]:
        """Return the items of the lists that the implementations return, each with its plugin.

        Args:
            hook: The name of the hook.
            type: The class that every item must be an instance of.
            **arguments: The arguments of the hook.
        """
        results = self.iter_results(hook, lambda values: check_item_types(values, type), **arguments)
        return [PluginItem(plugin, item) async for plugin, items in results for item in items]

    async def collect_named[N: NamedItem](self, hook: str, type: type[N], /, **arguments: Any) -> list[PluginItem[N]]:
        """Return the items that `collect` would, but only one for each name.

        The first item of a name is kept, unless a later one has `override` set. If neither has, the conflict is
        reported.

        Args:
            hook: The name of the hook.
            type: The class that every item must be an instance of.
            **arguments: The arguments of the hook.
        """
        items: dict[tuple[object, str], PluginItem[N]] = {}
        for plugin, item in await self.collect(hook, type, **arguments):
            key = (item.__class__, item.name)
            if key not in items or item.override:
                items[key] = PluginItem(plugin, item)
            elif not items[key].item.override:
                message = f"{item.name!r} already comes from {items[key].plugin!r}. Rename it or set override=True."
                self._report_error(PluginError(plugin, hook, PiError(message)))
        return list(items.values())

    async def first[T](
        self, hook: str, type: type[T], /, *, strict: bool = False, **arguments: Any
    ) -> PluginItem[T] | None:
        """Return the first result that is not `None`, with its plugin, or `None`. Later implementations do not run.

        Args:
            hook: The name of the hook.
            type: The class that the result must be an instance of.
            strict: Whether a failure is raised instead of reported.
            **arguments: The arguments of the hook.

        Raises:
            PluginError: If `strict` is set and an implementation fails.
        """
        results = self.iter_results(hook, lambda value: check_type(value, type), strict=strict, **arguments)
        async with contextlib.aclosing(results):
            return await anext(results, None)

    async def chain[T](
        self,
        hook: str,
        parameter_name: str,
        value: T,
        /,
        *,
        check: Callable[[Any, T], T] | None = None,
        copy: Callable[[T], T] = lambda value: value,
        strict: bool = False,
        observer: ChainObserver[T] | None = None,
        **arguments: Any,
    ) -> T:
        """Pass `value` through every implementation, and return the final value.

        An implementation returns the next value, or `None` to continue with the argument that it received.

        Args:
            hook: The name of the hook.
            parameter_name: The hook parameter that receives the value.
            value: The initial value.
            check: Takes the new and the previous value, and returns the value to continue with or raises. By default
                the new value must be an instance of the previous value's class.
            copy: Copies the value for each implementation. A mutable value needs it, so that an implementation that
                fails leaves no partial change.
            strict: Whether a failure is raised instead of reported.
            observer: Called after each successful step.
            **arguments: The other arguments of the hook.

        Raises:
            PluginError: If `strict` is set and an implementation fails.
        """

        def check_result(argument: T, previous_value: T, result: Any) -> T:
            new_value = argument if result is None else result
            if check:
                return check(new_value, previous_value)
            checked_value: T = check_type(new_value, type(previous_value))
            return checked_value

        for implementation in self._registry.get_implementations(hook):
            previous_value = value
            argument = copy(value)
            check_step = partial(check_result, argument, previous_value)
            try:
                value = await self._call_implementation(
                    hook, implementation, {**arguments, parameter_name: argument}, check_step
                )
            except PluginError as error:
                if strict:
                    raise
                self._report_error(error)
            else:
                if observer:
                    observer(implementation.plugin, previous_value, value)
        return value

    async def observe(self, hook: str, /, **arguments: Any) -> None:
        """Call every implementation of the hook named `hook` with `arguments`, and ignore the results."""
        async for _ in self.iter_results(hook, lambda _: None, **arguments):
            pass

    async def enter_generators(
        self, hook: str, stack: contextlib.AsyncExitStack, plugin_name: str | None = None
    ) -> None:
        """Call every implementation, and run those that are generators up to their `yield`.

        Args:
            hook: The name of the hook, whose only parameter is `ctx`.
            stack: Resumes the generators, in reverse order, when it closes.
            plugin_name: The name of the only plugin to call. By default all are called.
        """
        for implementation in self._registry.get_implementations(hook):
            if plugin_name not in (None, implementation.plugin):
                continue
            generator = await self._call_and_report(hook, implementation)
            if inspect.isgenerator(generator) or inspect.isasyncgen(generator):
                advance = partial(anext if inspect.isasyncgen(generator) else next, generator, None)
                step = HookImplementation(implementation.plugin, advance, ())
                await self._call_and_report(hook, step)
                stack.push_async_callback(self._call_and_report, hook, step)

    async def _call_and_report(self, hook: str, implementation: HookImplementation) -> Any:
        try:
            return await self._call_implementation(hook, implementation, {}, lambda value: value)
        except PluginError as error:
            self._report_error(error)
            return None

    async def _call_implementation(
        self, hook: str, implementation: HookImplementation, arguments: Mapping[str, Any], check: Callable[[Any], Any]
    ) -> Any:
        plugin, function, parameter_names = implementation
        declared_arguments = {name: arguments[name] for name in parameter_names if name in arguments}
        if self._get_context and "ctx" in parameter_names:
            declared_arguments["ctx"] = self._get_context(plugin)
        start_time = time.perf_counter()
        try:
            result = function(**declared_arguments)
            if result is not None:
                result = await await_if_needed(result)
            return check(result)
        except BaseException as error:
            if is_plugin_failure(error):
                raise PluginError(plugin, hook, error) from error
            raise
        finally:
            if self._is_tracing:
                duration_ms = (time.perf_counter() - start_time) * 1e3
                print(f"pi trace: {hook} {plugin} {duration_ms:.2f} ms", file=sys.stderr)
