"""Creation of the private Git directory, which mirrors parts of the user's Git configuration."""

import os
from pathlib import Path

from msgspec import Struct

from pi.utils import create_private_directory
from pi_worktree.repository import Repository

_MIRRORED_KEYS = ("filemode", "symlinks", "ignorecase", "precomposeunicode", "sharedrepository")
_NO_CONVERSION_ATTRIBUTES = b"* -text -eol -filter -ident -working-tree-encoding\n"


class ExternalRules(Struct, frozen=True):
    """The ignore and attribute rules from outside the work tree, and the files that they depend on."""

    excludes: str
    attributes: str
    sources: list[Path]


def write_cache_file(path: Path, data: bytes) -> None:
    """Replace `path` with `data` atomically, without `fsync` because it can be rebuilt. The caller holds the lock."""
    if not path.is_file() or path.read_bytes() != data:
        create_private_directory(path.parent)
        temporary_path = path.with_suffix(".new")
        temporary_path.write_bytes(data)
        temporary_path.replace(path)


def read_rule_file(path: Path) -> str:
    """Return the text of the ignore or attributes file `path`. As in Git, an unreadable file is empty."""
    try:
        return path.read_bytes().decode("utf-8-sig", "surrogateescape") if path.is_file() else ""
    except OSError:
        return ""


def encode_rules(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


async def initialize_git_directory(repository: Repository, directory: Path) -> ExternalRules:
    """Create or update the Git directory `directory`, and return the rules that it mirrors."""
    fields = await repository.git.fields("config", "-z", "--get-regexp", r"^core\.", ok=(0, 1))
    core_settings = {}
    for field in fields:
        key, separator, value = field.partition("\n")
        core_settings[key.removeprefix("core.")] = value if separator else "true"
    user_config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")

    def list_rule_files(key: str, user_file_name: str, info_file_name: str) -> list[Path]:
        user_file = repository.root / os.path.expanduser(core_settings.get(key, user_config_directory / user_file_name))
        return [user_file, repository.common_dir / "info" / info_file_name]  # the later file takes precedence

    excludes = list_rule_files("excludesfile", "ignore", "exclude")
    attributes = list_rule_files("attributesfile", "attributes", "attributes")
    external_rules = ExternalRules(
        "\n".join(map(read_rule_file, excludes)),
        "\n".join(map(read_rule_file, attributes)),
        [*excludes, *attributes, repository.common_dir / "config", repository.git_dir / "index"],
    )
    config = [
        *("[core]", "repositoryFormatVersion = 1", "untrackedCache = true"),
        *(f"{key} = {core_settings[key]}" for key in _MIRRORED_KEYS if key in core_settings),
        *("[status]", "showUntrackedFiles = all", "[index]", "version = 4", "skipHash = true"),
        *("[extensions]", f"objectFormat = {repository.object_format}", ""),
    ]
    create_private_directory(directory / "refs")
    write_cache_file(directory / "config", "\n".join(config).encode())
    write_cache_file(directory / "info" / "attributes", _NO_CONVERSION_ATTRIBUTES)
    write_cache_file(directory / "excludes", encode_rules(external_rules.excludes))
    if not (directory / "HEAD").exists():
        write_cache_file(directory / "HEAD", b"ref: refs/heads/unborn\n")
    return external_rules
