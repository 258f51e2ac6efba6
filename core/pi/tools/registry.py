"""The tools of a session: which are registered, which may run, and which are offered to the model."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from pi.config.settings import is_edit_list
from pi.hooks.dispatcher import ErrorReporter, Hooks
from pi.hooks.validation import check_type
from pi.sessions.entries import CustomEntry
from pi.sessions.log import SessionLog
from pi.tools.definition import Tool
from pi.types.plugins import PluginError, PluginItem
from pi.utils.errors import PiError, format_suggestion

BUILTIN_TOOLS = ("read", "bash", "edit", "write", "grep", "find", "ls")
"""The names that `defaultTools` and `--no-builtin-tools` control, whichever plugin registers them."""
_ACTIVATION_ENTRY_KIND = "pi.tools"


class ToolSelection(NamedTuple):
    """The session options and settings that select tools. A list is names, or only `+name` and `-name` edits."""

    requested: Sequence[str] | None
    excluded: Sequence[str]
    includes_builtins: bool
    extra_tools: Sequence[Tool]
    defaults: Sequence[str] | None


async def remove_withheld_names(hooks: Hooks, kind: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that no plugin withholds from the model through `pi_withhold`."""
    all_names = tuple(names)
    withheld_names = {name for _, name in await hooks.collect("pi_withhold", str, kind=kind, names=all_names)}
    return [name for name in all_names if name not in withheld_names]


def _matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class ToolRegistry:
    """Collects tools from plugins and records their activation in the session log."""

    def __init__(self, selection: ToolSelection, hooks: Hooks, log: SessionLog, report_error: ErrorReporter) -> None:
        self._selection = selection
        self._hooks = hooks
        self._log = log
        self._report_error = report_error
        self._edits: Sequence[str] = ()
        self._allowlist = selection.requested
        if selection.requested and is_edit_list(selection.requested):
            self._edits = selection.requested
            self._allowlist = None
        if self._allowlist and any(name.startswith(("+", "-")) for name in self._allowlist):
            raise PiError("A list of tools holds either plain names, or only +name and -name. This one mixes them.")
        self._is_started = False
        self._activations: dict[str, bool] = {}
        """The activations and deactivations that are recorded on the current branch."""
        self._startup_activations: dict[str, bool] = {}
        """Those that plugins requested while the session started. They are the default on every branch."""
        self._offered_names: set[str] = set()
        self.registered: dict[str, PluginItem[Tool]] = {}
        self.active: dict[str, Tool] = {}
        """The tools that are offered to the model. A change replaces the dictionary."""

    async def start(self) -> None:
        """Collect the tools, and apply the activations that `pi_session` hooks requested before they were known."""
        await self.refresh()
        self._is_started = True
        requested = self._startup_activations.items()
        self._record_activations({name: is_active for name, is_active in requested if name in self.registered})

    async def refresh(self) -> None:
        """Call `pi_tools` and `pi_withhold` again."""
        tools = await self._hooks.collect_named("pi_tools", Tool)
        tools += [PluginItem("session", check_type(tool, Tool)) for tool in self._selection.extra_tools]
        self.registered = {tool.item.name: tool for tool in tools}
        self._offered_names = set(await remove_withheld_names(self._hooks, "tools", self.registered))
        self.restore_activations()

    def describe_unknown_names(self) -> list[str]:
        """Return a warning for each selected, excluded or activated name that matches no tool."""
        names = [name.lstrip("+-") for name in (*(self._selection.requested or ()), *self._selection.excluded)]
        names += self._startup_activations
        unknown_names = [name for name in names if "*" not in name and name not in self.registered]
        return [f"Unknown tool {name!r}.{format_suggestion(name, self.registered)}" for name in unknown_names]

    def restore_activations(self) -> None:
        """Apply the activations that are recorded on the current branch."""
        entry = next(self._log.find_entries(CustomEntry, _ACTIVATION_ENTRY_KIND), None)
        self._activations = {}
        if entry and isinstance(entry.data, dict):
            self._activations = dict(entry.data.get("active", {}))
        self._update_active_tools()

    def set_active(self, names: Iterable[str], is_active: bool) -> None:
        """Activate or deactivate the tools `names`. After `start`, an unknown name raises `PiError`."""
        changes = dict.fromkeys(names, is_active)
        if not self._is_started:
            self._startup_activations |= changes
            self._update_active_tools()
        elif unknown_names := [name for name in changes if name not in self.registered]:
            raise PiError(f"Unknown tool {unknown_names[0]!r}.")
        else:
            self._record_activations(changes)

    def is_permitted(self, name: str) -> bool:
        """Return whether the tool `name` may run in this session, whether or not it is active."""
        if name not in self.registered or _matches_any(name, self._selection.excluded):
            return False
        if self._allowlist is not None:
            return _matches_any(name, self._allowlist) or self.registered[name].plugin == "session"
        return self._selection.includes_builtins or name not in BUILTIN_TOOLS

    def _record_activations(self, changes: dict[str, bool]) -> None:
        activations = self._activations | changes
        if activations != self._activations:
            self._activations = activations
            self._log.append(CustomEntry(_ACTIVATION_ENTRY_KIND, {"version": 1, "active": activations}))
            self._update_active_tools()

    def _update_active_tools(self) -> None:
        activations = self._startup_activations | self._activations
        if not self._is_started:  # `start` has not recorded them yet, and they override those of a resumed branch.
            activations |= self._startup_activations
        self.active = {}
        for name, (plugin, tool) in list(self.registered.items()):
            if name not in self._offered_names or not self.is_permitted(name):
                continue
            if not activations.get(name, self._is_active_by_default(tool)):
                continue
            try:
                _ = tool.schema
            except Exception as error:
                del self.registered[name]
                self._report_error(PluginError(plugin, f"the tool {name}", error))
            else:
                self.active[name] = tool

    def _is_active_by_default(self, tool: Tool) -> bool:
        if self._allowlist is not None:
            return True
        defaults = self._selection.defaults
        is_active = tool.active
        if defaults is not None and not is_edit_list(defaults):
            is_active = _matches_any(tool.name, defaults) or (tool.active and tool.name not in BUILTIN_TOOLS)
        for edit in (*(defaults or ()), *self._edits):
            if edit.startswith(("+", "-")) and fnmatchcase(tool.name, edit[1:]):
                is_active = edit.startswith("+")
        return is_active
