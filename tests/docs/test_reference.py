"""The generated reference is current, and covers every public name."""

import importlib
import inspect
import re

import pytest

from scripts.reference import render_pages
from scripts.reference.public_api import PUBLIC_MODULES, PublicApi
from tests.support.programs import ROOT


@pytest.fixture(scope="module")
def api():
    return PublicApi()


@pytest.fixture(scope="module")
def entries():
    """The text of each committed reference entry, by module and name."""
    text = "\n".join(path.read_text() for path in (ROOT / "docs" / "reference").glob("*.md"))
    sections = re.findall(r"^## \w+\n\n```python\nfrom (\S+) import (\w+)\n(.*?)(?=^#+ |\Z)", text, re.M | re.S)
    return {(module, name): body for module, name, body in sections}


def test_generated_pages_are_current():
    stale_paths = [path for path, text in render_pages().items() if not path.exists() or path.read_text() != text]
    assert stale_paths == [], "Run: .venv/bin/python -m scripts.reference"


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_every_exported_name_is_importable_and_has_an_entry(module_name, entries):
    module = importlib.import_module(module_name)
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert [name for name in module.__all__ if (module_name, name) not in entries] == []


async def test_every_public_member_of_a_facade_has_an_entry(pi, entries):
    session = await pi.open()
    for facade in (session.host, session, session.get_context("test")):
        entry = entries["pi", type(facade).__name__]
        documented_names = set(re.findall(r"^- `(?:classmethod )?(?:async )?(\w+)", entry, re.M))
        assert {name for name in dir(facade) if not name.startswith("_")} == documented_names


def test_every_event_class_is_exported():
    events = importlib.import_module("pi.events")
    classes = inspect.getmembers(events, lambda value: inspect.isclass(value) and value.__module__ == "pi.events")
    assert {name for name, _ in classes} <= set(events.__all__)


def test_every_public_name_and_member_has_a_docstring(api):
    assert [definition.path for definition in api.list_documented_objects() if not definition.docstring] == []


def test_documented_signatures_use_only_exported_types(api):
    users_by_private_type = {}
    for definition in api.list_documented_objects():
        for path in api.list_referenced_paths(definition):
            if path not in api.names_by_path:
                users_by_private_type[path] = definition.path
    assert users_by_private_type == {}


def test_args_sections_name_existing_parameters(api):
    unknown_parameters = []
    for definition in api.list_documented_objects():
        function = definition.members.get("__init__") if definition.is_class else definition
        if function and function.is_function:
            section = re.search(r"Args:\n((?: .*\n?)+)", definition.docstring.value)
            for name in re.findall(r"^    \**(\w+):", section[1] if section else "", re.M):
                if name not in function.parameters:
                    unknown_parameters.append(f"{definition.path}: {name}")
    assert unknown_parameters == []
