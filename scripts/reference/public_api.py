"""The public names of pi and their members, read statically with griffe."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

ROOT_DIRECTORY = Path(__file__).parents[2]
PUBLIC_MODULES = ("pi", "pi.events", "pi.model", "pi.sessions", "pi.search", "pi.utils", "pi.subcommand", "pi.testing")
_FACTORY_ONLY_CLASSES = frozenset({"Context", "Credentials", "Hooks", "ModelCatalog", "Models", "Settings"})
"""The classes whose constructor is internal. So is that of any class whose docstring says `Get one from`."""


class PublicName(NamedTuple):
    """A name in the `__all__` of a public module."""

    module: str
    name: str
    definition: griffe.Object | None
    """`None` for a name that is re-exported from a library."""


class PublicApi:
    """The source of the `pi` package, and the names that it exports."""

    def __init__(self) -> None:
        self.package = griffe.load("pi", search_paths=[ROOT_DIRECTORY / "core"], allow_inspection=False)
        self.names: list[PublicName] = []
        for module_path in PUBLIC_MODULES:
            module = self.package.modules_collection[module_path]
            for name in sorted(map(str, module.exports), key=str.lower):
                self.names.append(PublicName(module_path, name, _resolve_definition(module.members[name])))
        self.names_by_path = {name.definition.path: name for name in self.names if name.definition}

    def list_members(self, definition: griffe.Object) -> list[griffe.Object]:
        """Return the public members of a class, including those that it inherits from a class that is not exported."""
        if not isinstance(definition, griffe.Class):
            return []
        bases = definition.mro()
        documented_by_base = {name for base in bases if base.path in self.names_by_path for name in base.members}
        members: dict[str, griffe.Object] = {}
        for owner in (definition, *(base for base in bases if base.path not in self.names_by_path)):
            for name, member in owner.members.items():
                if name.startswith("_") or isinstance(member, griffe.Alias):
                    continue
                if name in documented_by_base and not member.docstring:
                    continue
                if name not in members or not members[name].docstring:  # an override inherits its base's docstring
                    members[name] = member
        return list(members.values())

    def get_constructor(self, definition: griffe.Object) -> griffe.Function | None:
        """Return the `__init__` of a class that plugins may instantiate, if it defines one."""
        constructor = definition.members.get("__init__")
        if not isinstance(constructor, griffe.Function) or not constructor.lineno:  # no line: a dataclass's
            return None
        docstring = definition.docstring.value if definition.docstring else ""
        if definition.name in _FACTORY_ONLY_CLASSES or "Get one from" in docstring:
            return None
        return constructor

    def list_documented_objects(self) -> Iterator[griffe.Object]:
        """Yield every exported definition, each of its members, and every hook specification."""
        for public_name in self.names:
            if public_name.definition:
                yield public_name.definition
                yield from self.list_members(public_name.definition)
        yield from self.list_hooks()

    def list_hooks(self) -> list[griffe.Function]:
        members = self.package["host.hookspecs"].members.values()
        return [member for member in members if isinstance(member, griffe.Function)]

    def list_referenced_paths(self, definition: griffe.Object) -> Iterator[str]:
        """Yield the defining path of each pi type that the documented signature of `definition` uses."""
        for expression in self._list_annotations(definition):
            if isinstance(expression, griffe.Expr):
                for part in expression.iterate(flat=True):
                    if isinstance(part, griffe.ExprName) and (path := self._resolve_path(part)):
                        yield path

    def _resolve_path(self, name: griffe.ExprName) -> str | None:
        path = name.canonical_path
        if not path.startswith("pi.") or name.is_type_parameter or "(" in path:  # "(" marks a parameter
            return None
        definition = _resolve_definition(self.package.modules_collection[path])
        if definition is None or definition.is_module or not (definition.parent and definition.parent.is_module):
            return None
        return definition.path

    def _list_annotations(self, definition: griffe.Object) -> list[griffe.Expr | str | None]:
        if isinstance(definition, griffe.Function):
            annotations = []
            for overload in definition.overloads or [definition]:
                annotations += [overload.returns, *(parameter.annotation for parameter in overload.parameters)]
            return annotations
        if is_type_alias(definition):
            return [definition.value]  # type: ignore[attr-defined]
        if isinstance(definition, griffe.Attribute):
            return [definition.annotation]
        constructor = self.get_constructor(definition)
        return self._list_annotations(constructor) if constructor else []


def is_type_alias(definition: griffe.Object) -> bool:
    """Return whether `definition` is a `type` statement, or a module-level assignment to a CamelCase name."""
    if isinstance(definition, griffe.TypeAlias):
        return True
    is_module_variable = isinstance(definition, griffe.Attribute) and bool(
        definition.parent and definition.parent.is_module
    )
    return is_module_variable and definition.name[0].isupper() and not definition.name.isupper()


def _resolve_definition(member: griffe.Object | griffe.Alias) -> griffe.Object | None:
    if not isinstance(member, griffe.Alias):
        return member
    try:
        return member.final_target
    except griffe.AliasResolutionError:
        return None
