"""The rules of docs/architecture.md that import-linter and ruff cannot express."""

import ast
import importlib.metadata
import sys
import tomllib

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.programs import ROOT

PLUGIN_PACKAGES = {path.name: path.parents[1] for path in sorted(ROOT.glob("plugins/*/src/pi_*"))}
PACKAGE_PROJECTS = {"pi": ROOT, **PLUGIN_PACKAGES}
FACADE_CYCLE = {"pi.host.commands", "pi.host.context", "pi.host.hookspecs", "pi.host.host", "pi.host.session"}


@pytest.fixture(scope="module")
def graph():
    """Every import, including type-only, lazy and function-level ones."""
    return grimp.build_graph(*PACKAGE_PROJECTS, include_external_packages=True, cache_dir=None)


def test_the_only_import_cycle_is_between_the_facades(graph):
    cyclic_modules = set()
    for module in graph.modules:
        if graph.find_upstream_modules(module) & graph.find_modules_that_directly_import(module):
            cyclic_modules.add(module)
    assert cyclic_modules == FACADE_CYCLE


@pytest.mark.parametrize("package", PACKAGE_PROJECTS)
def test_package_declares_every_library_that_it_imports(graph, package):
    project = tomllib.loads((PACKAGE_PROJECTS[package] / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(text).name) for text in project["dependencies"]}
    distributions = importlib.metadata.packages_distributions()
    distributions |= {name: [name] for name in PLUGIN_PACKAGES} | {"pi": ["pi-host"]}
    imported_packages = set()
    for module in graph.find_descendants(package) | {package}:
        if module != "pi.testing.fixtures":  # only pytest imports it
            imported_packages |= {name.partition(".")[0] for name in graph.find_modules_directly_imported_by(module)}
    libraries = imported_packages - sys.stdlib_module_names - {package}
    assert {name for name in libraries if declared.isdisjoint(map(canonicalize_name, distributions[name]))} == set()


def test_host_source_names_no_catalog_plugin():
    """The excluded names have another meaning in the host: a setting value, an effect kind or a request field."""
    plugin_names = {project.name for project in PLUGIN_PACKAGES.values()} - {"gateway", "local", "mcp", "search"}
    occurrences = []
    for path in (ROOT / "core").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and node.value in plugin_names:
                occurrences.append(f"{path}:{node.lineno}: {node.value}")
    assert occurrences == []
