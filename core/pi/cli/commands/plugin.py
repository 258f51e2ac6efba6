"""`pi plugin`."""

import importlib.metadata
import re
import shutil
from pathlib import Path

import click

import pi
from pi.config import plugin_catalog
from pi.plugins.install.wheels import write_wheel
from pi.subcommand import echo
from pi.utils.errors import PiError
from pi.utils.paths import get_shipped_path


@click.group("plugin")
def plugin_group() -> None:
    """Commands for plugin authors."""


@plugin_group.command("new")
@click.argument("name")
def create_project(name: str) -> None:
    """Create an installable plugin project with types and tests.

    NAME is the project directory, which must be empty or not exist. Its last component becomes the plugin's name.
    """
    project_directory = Path(name)
    plugin_name = plugin_catalog.normalize_name(project_directory.name)
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,40}[a-z0-9])?", plugin_name):
        raise PiError(
            f"Invalid plugin name {project_directory.name!r}: expected 1 to 42 letters, digits, '_' or '-', "
            "starting with a letter and ending with a letter or digit."
        )
    if plugin_name in plugin_catalog.get_package_directories() or plugin_name == "host":
        raise PiError(f"The name {plugin_name} is reserved by a package of pi. Choose another name.")
    if project_directory.exists() and any(project_directory.iterdir()):
        raise PiError(f"{project_directory} already exists, and is not empty.")
    template_directory = get_shipped_path("examples") / "template"
    for source_path in _list_files(template_directory):
        relative_path = _replace_placeholders(str(source_path.relative_to(template_directory)), plugin_name)
        target_path = project_directory / relative_path
        target_path.parent.mkdir(parents=True, exist_ok=True)
        target_path.write_text(_replace_placeholders(source_path.read_text(), plugin_name))
    shutil.move(project_directory / "gitignore", project_directory / ".gitignore")
    _write_host_wheel(project_directory / "wheels")
    install_source = name if name.startswith((".", "/")) else f"./{name}"
    echo(f"Created {project_directory}. Next:\n  (cd {name} && uv run pytest)")
    echo(f"  pi install --editable {install_source}")


def _replace_placeholders(text: str, plugin_name: str) -> str:
    text = text.replace("pi_host-VERSION", f"pi_host-{pi.__version__}")
    return text.replace("my_plugin", plugin_name).replace("my-plugin", plugin_name.replace("_", "-"))


def _list_files(root: Path) -> list[Path]:
    return [path for path in sorted(root.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]


def _write_host_wheel(output_directory: Path) -> None:
    """Package the running pi as a wheel for the project's tests, because no package index has `pi-host`."""
    source_directories = {"pi": Path(pi.__file__).parent}
    for name in ("plugins", "bundles", "docs"):
        source_directories[f"pi/shipped/{name}"] = get_shipped_path(name)
    files = {
        f"{archive_prefix}/{path.relative_to(directory)}": path.read_bytes()
        for archive_prefix, directory in source_directories.items()
        for path in _list_files(directory)
    }
    distribution = importlib.metadata.distribution("pi-host")
    files["{info}/entry_points.txt"] = (distribution.read_text("entry_points.txt") or "").encode()
    output_directory.mkdir()
    write_wheel(output_directory, "pi-host", pi.__version__, distribution.requires or (), files)
