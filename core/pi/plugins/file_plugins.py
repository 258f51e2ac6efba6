"""Plugins that are a single file or package directory, from `-e` and `extensions/`."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType


def find_plugin_files(directory: Path) -> Iterator[Path]:
    """Yield the `__init__.py` of `directory` if it is a package, or else the scripts and packages in it.

    Names that start with `_` or `.` are helper modules and are skipped.
    """
    if os.path.isfile(directory / "__init__.py"):
        yield directory / "__init__.py"
        return
    for path in sorted(directory.iterdir()):
        if path.name.startswith(("_", ".")):
            continue
        if path.suffix in (".py", ".ts", ".js") and not path.is_dir():
            yield path
        for entry_file in (path / "__init__.py", path / "index.ts"):
            if os.path.isfile(entry_file):
                yield entry_file


def is_typescript_extension(path: Path) -> bool:
    """Return whether `path` is an extension for the TypeScript Pi."""
    return path.suffix in (".ts", ".js")


def get_plugin_name(path: Path) -> str:
    return path.parent.name if path.stem in ("__init__", "index") else path.stem


class _UncachedLoader(SourceFileLoader):
    """Always compiles the source, so that it writes no `__pycache__` to a project and never runs stale bytecode."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def import_file(path: Path) -> ModuleType:
    """Import `path` as a module with a unique name, so that two hosts in one process share no state."""
    name = f"_pi_plugin_{os.urandom(4).hex()}_{get_plugin_name(path).replace('.', '_')}"
    loader = _UncachedLoader(name, str(path))
    # typeshed's LoaderProtocol still requires `load_module`, which Python 3.15 removed.
    spec = spec_from_file_location(name, path, loader=loader)  # type: ignore[arg-type]
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        unload_package(name)
        raise
    return module


def unload_package(package_name: str) -> None:
    """Remove the top-level package `package_name` and its submodules from `sys.modules`."""
    for name in [name for name in sys.modules if name.partition(".")[0] == package_name]:
        del sys.modules[name]
