"""The plugins of one host, validated at registration, with the implementations of each hook in call order."""

import inspect
import time
from annotationlib import Format
from collections.abc import Callable
from types import LazyImportType, ModuleType
from typing import Any, NamedTuple

import pluggy

from pi.types.plugins import PluginError
from pi.utils.errors import PiError, describe_error, format_suggestion

GATE_HOOK = "pi_tool_call"


class HookImplementation(NamedTuple):
    """One plugin's function for a hook."""

    plugin: str
    function: Callable[..., Any]
    parameter_names: tuple[str, ...]


class _PluginManager(pluggy.PluginManager):
    """Searches a plugin for hooks without resolving its `lazy` imports."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        is_lazy = isinstance(plugin, ModuleType) and isinstance(vars(plugin).get(name), LazyImportType)
        if is_lazy and not name.startswith("pi_"):
            return None
        return super().parse_hookimpl_opts(plugin, name)


class PluginRegistry:
    """The loaded plugins and the load errors of a host. `hookspecs` is the module that specifies the host's hooks."""

    def __init__(self, hookspecs: ModuleType) -> None:
        self._manager = _PluginManager("pi")
        self._manager.add_hookspecs(hookspecs)
        self._implementation_cache: dict[str, list[HookImplementation]] = {}
        self._gate_names: set[str] = set()
        self.plugins: dict[str, object] = {}
        self.failures: list[PluginError] = []
        self.gate_failures: list[PluginError] = []
        """The failures of plugins that may be gates. No tool runs unless it is empty."""
        self.load_seconds: dict[str, float] = {}

    def add_plugin(self, name: str, load: Callable[[], object], *, is_gate: bool = True) -> None:
        """Register the plugin that `load` returns, or record its error. With `is_gate`, an error blocks all tools."""
        start_time = time.perf_counter()
        if is_gate:
            self._gate_names.add(name)
        try:
            plugin = load()
            is_gate = is_gate or hasattr(plugin, GATE_HOOK)
            self._register_plugin(plugin, name)
            self.plugins[name] = plugin
            if get_hookspecs := getattr(plugin, "pi_hookspecs", None):
                for hookspecs in get_hookspecs() or ():
                    self._manager.add_hookspecs(hookspecs)
        except pluggy.PluginValidationError as error:
            self.reject_plugin(name, PiError(". ".join(str(error).splitlines())), is_gate)
        except (Exception, SystemExit) as error:
            self.reject_plugin(name, error, is_gate)
        self.load_seconds[name] = time.perf_counter() - start_time
        self._implementation_cache.clear()

    def validate_plugins(self) -> None:
        """Reject each plugin with a hook that would never be called. Call this after all plugins are added."""
        for name, plugin in list(self.plugins.items()):
            if error_message := self._find_hook_error(plugin):
                is_gate = name in self._gate_names or hasattr(plugin, GATE_HOOK)
                self.reject_plugin(name, PiError(error_message), is_gate)
        self._implementation_cache.clear()

    def reject_plugin(self, name: str, cause: BaseException, is_gate: bool) -> None:
        """Unregister the plugin `name`, and record `cause` as its load error."""
        if name in self.plugins:
            self._manager.unregister(self.plugins.pop(name))
        self._implementation_cache.clear()
        error = PluginError(name, "load", cause)
        self.failures.append(error)
        if is_gate:
            self.gate_failures.append(error)

    def get_hook_names(self, plugin_name: str) -> list[str]:
        """Return the sorted names of the hooks that the plugin `plugin_name` implements."""
        return sorted(hook.name for hook in self._manager.get_hookcallers(self.plugins[plugin_name]) or ())

    def get_implementations(self, hook: str) -> list[HookImplementation]:
        """Return the implementations of `hook` in load order, with `tryfirst` ones first and `trylast` ones last."""
        if hook not in self._implementation_cache:
            caller: pluggy.HookCaller | None = getattr(self._manager.hook, hook, None)
            if caller is None or not caller.has_spec():
                raise PiError(f"Unknown hook {hook}. Return its specification from pi_hookspecs.")
            load_order = list(self.plugins)
            hookimpls = sorted(
                caller.get_hookimpls(),
                key=lambda hookimpl: (hookimpl.trylast - hookimpl.tryfirst, load_order.index(hookimpl.plugin_name)),
            )
            self._implementation_cache[hook] = [
                HookImplementation(hookimpl.plugin_name, hookimpl.function, hookimpl.argnames + hookimpl.kwargnames)
                for hookimpl in hookimpls
            ]
        return self._implementation_cache[hook]

    def _register_plugin(self, plugin: object, name: str) -> None:
        try:
            self._manager.register(plugin, name)
        except NameError as error:
            # pluggy evaluates annotations to format a validation error, which fails for type-only imports.
            message = self._find_parameter_error(plugin) or self._find_hook_error(plugin) or describe_error(error)
            raise PiError(message) from None

    def _find_parameter_error(self, plugin: object) -> str | None:
        """Return an error message if a hook of `plugin` requires a parameter that its specification lacks."""
        for attribute in dir(plugin):
            options = self._manager.parse_hookimpl_opts(plugin, attribute)
            if options is None:
                continue
            hook = getattr(self._manager.hook, options.get("specname") or attribute, None)
            if hook is None or not hook.has_spec():
                continue
            expected_names = (*hook.spec.argnames, *hook.spec.kwargnames)
            signature = inspect.signature(getattr(plugin, attribute), annotation_format=Format.FORWARDREF)
            for name, parameter in signature.parameters.items():
                if name not in expected_names and parameter.default is parameter.empty:
                    return f"Unknown parameter {name!r} in {attribute}: expected any of {', '.join(expected_names)}."
        return None

    def _find_hook_error(self, plugin: object) -> str | None:
        """Return an error message if `plugin` has a hook function that is unmarked, unknown or unsupported."""
        hook_names = [name for name, hook in vars(self._manager.hook).items() if hook.has_spec()]
        for attribute in dir(plugin):
            options = self._manager.parse_hookimpl_opts(plugin, attribute)
            if options is None:
                if attribute.startswith("pi_") and inspect.isroutine(getattr(plugin, attribute)):
                    hint = "" if attribute in hook_names else format_suggestion(attribute, hook_names)
                    if attribute in hook_names or hint:
                        return f"{attribute} is not marked @hookimpl.{hint}"
                continue
            name = options.get("specname") or attribute
            if options.get("wrapper") or options.get("hookwrapper"):
                return f"{name} is a wrapper, which pi does not support. Use tryfirst or trylast."
            if name not in hook_names:
                if not options.get("optionalhook"):
                    return f"Unknown hook {name}.{format_suggestion(name, hook_names)}"
            elif inspect.unwrap(getattr(plugin, attribute)).__code__.co_kwonlyargcount:
                return f"{name} has keyword-only parameters, which receive no arguments. Remove the `*`."
        return None
