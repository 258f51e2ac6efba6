"""The API reference: one page per topic, and an index of every public name."""

import textwrap

import griffe

from scripts.reference.markdown import format_docstring, format_function_signature, format_signature
from scripts.reference.public_api import PublicApi, PublicName

_TITLES = {
    "host": "Host, session and context",
    "tools": "Tools and gates",
    "ui": "User interface, commands and flags",
    "messages": "Messages",
    "events": "Events",
    "providers": "Models and providers",
    "sessions": "Session files",
    "configuration": "Configuration and hook dispatch",
    "search": "File search",
    "utils": "Utilities",
    "testing": "Test kit",
}
_PAGES_BY_PATH_PREFIX = {
    "pi.host.commands": "ui",
    "pi.host": "host",
    "pi.agent": "host",
    "pi.runtime.event_bus": "events",
    "pi.events": "events",
    "pi.runtime": "tools",
    "pi.tools": "tools",
    "pi.types.tool_calls": "tools",
    "pi.types.verdicts": "tools",
    "pi.types.messages": "messages",
    "pi.types.plugins": "configuration",
    "pi.types": "ui",
    "pi.frontends": "ui",
    "pi.subcommand": "ui",
    "pi.model": "providers",
    "pi.sessions": "sessions",
    "pi.config": "configuration",
    "pi.hooks": "configuration",
    "pi.search": "search",
    "pi.testing": "testing",
    "pi.utils": "utils",
}
"""The first prefix that matches the defining path of a name selects its page."""
_LIBRARY_NAMES = {"replace": "`replace(struct, **changes)` is msgspec's function that copies a struct with `changes`."}


def render_api_pages(api: PublicApi) -> dict[str, list[str]]:
    """Return the Markdown blocks of each page, by path relative to `docs/`."""
    pages = {}
    index = [
        "# Plugin API",
        "Every public name, by topic. Import it from the module that its entry shows; any other module of `pi` is "
        "private. [Hooks](hooks.md) and the [command line](reference/cli.md) have their own pages.",
        "A class that shows fields and no constructor takes those fields as arguments, inherited ones first. Most such "
        "classes are immutable msgspec structs: derive a changed copy with `replace`.",
    ]
    for page, title in _TITLES.items():
        names = [public_name for public_name in api.names if _select_page(public_name) == page]
        names.sort(key=lambda public_name: public_name.name.lower())
        blocks = [f"# {title}"]
        links = []
        anchor_counts: dict[str, int] = {}
        for public_name in names:
            blocks += _render_entry(api, public_name)
            anchor = public_name.name.lower()
            count = anchor_counts.get(anchor, 0)
            anchor_counts[anchor] = count + 1
            suffix = f"-{count}" if count else ""  # `Tool` and `tool` have the same slug
            links.append(f"[`{public_name.name}`](reference/{page}.md#{anchor}{suffix})")
        pages[f"reference/{page}.md"] = blocks
        index += [f"## [{title}](reference/{page}.md)", ",\n".join(links)]
    return {"plugin-api.md": index, **pages}


def _select_page(public_name: PublicName) -> str:
    if public_name.definition is None:
        return "utils"
    path = public_name.definition.path
    return next(page for prefix, page in _PAGES_BY_PATH_PREFIX.items() if path.startswith(f"{prefix}."))


def _render_entry(api: PublicApi, public_name: PublicName) -> list[str]:
    module, name, definition = public_name
    code = [f"from {module} import {name}"]
    if definition is None:
        return [f"## {name}", _format_code(code), _LIBRARY_NAMES[name]]
    if not isinstance(definition, griffe.Class):
        code.append(format_signature(definition))
        return [f"## {name}", _format_code(code), format_docstring(definition)]
    if constructor := api.get_constructor(definition):
        code.append(format_function_signature(constructor, name))
    bases = [f"`{base.name}`" for base in definition.mro() if base.path in api.names_by_path]
    inheritance = f"A subclass of {bases[0]}." if bases else ""
    if _is_keyword_only_struct(definition):
        inheritance = f"{inheritance} Its constructor takes these fields by keyword only.".strip()
    members = "\n".join(_render_member(member) for member in api.list_members(definition))
    return [f"## {name}", _format_code(code), format_docstring(definition), inheritance, members]


def _is_keyword_only_struct(definition: griffe.Class) -> bool:
    return str(definition.keywords.get("kw_only")) == "True"


def _render_member(member: griffe.Object) -> str:
    description, separator, sections = format_docstring(member).partition("\n\n- ")
    item = f"- `{format_signature(member)}` {' '.join(description.split())}"
    if separator:
        item += "\n" + textwrap.indent(f"- {sections}", "  ")
    return item


def _format_code(lines: list[str]) -> str:
    return "\n".join(["```python", *lines, "```"])
