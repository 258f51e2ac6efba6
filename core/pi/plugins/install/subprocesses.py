"""Runs uv and Git for an install, with the user's index configuration."""

import configparser
import copy
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

lazy from uv import find_uv_bin

from pi.utils.config_files import read_optional_text
from pi.utils.errors import PiError
from pi.utils.redaction import redact_secrets, strip_url_credentials
from pi.utils.text import truncate_text

_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")
_VARIABLES_BY_PIP_OPTION = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "no-index": "NO_INDEX",
}
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_MAX_ERROR_CHARACTERS = 4000


class HashMismatchError(PiError):
    """The hash of a package differs from the one in the lock."""


def _run_program(argv: list[str], cwd: Path, environment: Mapping[str, str]) -> str:
    """Run `argv` and return its stdout. If it fails, raise `PiError` with its output, without credentials."""
    try:
        result = subprocess.run(
            argv, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise PiError(f"{argv[0]} is not installed.") from None
    if result.returncode == 0:
        return result.stdout
    output = redact_secrets(strip_url_credentials(result.stderr.strip() or result.stdout.strip()), named=False)
    message = truncate_text(output[-_MAX_ERROR_CHARACTERS:], _MAX_ERROR_CHARACTERS)
    if "hash mismatch" in message.lower():  # uv has no separate exit code for it
        raise HashMismatchError(message)
    raise PiError(message or f"{Path(argv[0]).name} exited with code {result.returncode}.")


def get_proxy_variables(proxy: str | None) -> dict[str, str]:
    """Return the variables that apply the `httpProxy` setting to a program. The environment's own take precedence."""
    existing_names = {name.lower() for name, value in os.environ.items() if value}
    if not proxy or "all_proxy" in existing_names:
        return {}
    variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1"}
    return {name: value for name, value in variables.items() if name not in existing_names}


def run_git(cwd: Path, *arguments: str, proxy: str | None = None) -> str:
    """Run Git with `arguments` in `cwd` and return its stripped stdout. Raises `PiError` if it fails."""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    environment |= get_proxy_variables(proxy)
    if not os.isatty(0):
        environment["GIT_TERMINAL_PROMPT"] = "0"
    return _run_program(["git", *arguments], cwd, environment).strip()


class UvRunner:
    """Runs uv in `temp_directory`, so that no project's `uv.toml` determines where packages come from."""

    def __init__(self, temp_directory: Path, offline: bool, proxy: str | None = None) -> None:
        self.temp_directory = temp_directory
        self.offline = offline
        self.proxy = proxy
        self._environment = {
            **_translate_pip_config(),
            **os.environ,
            "NO_COLOR": "1",
            "UV_NO_WRAP": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            **get_proxy_variables(proxy),
        }
        self._no_index = self._environment.pop("NO_INDEX", "").lower() in ("1", "true", "yes", "on")

    def restrict_to_wheels(self, wheel_directory: Path) -> UvRunner:
        """Return a copy that takes packages only from `wheel_directory`."""
        runner = copy.copy(self)
        runner._environment = self._environment | {"UV_FIND_LINKS": wheel_directory.as_uri()}
        runner._no_index = True
        return runner

    def run_command(self, *arguments: str | Path, prefer_cache: bool = False) -> str:
        """Run uv and return its stdout. With `prefer_cache`, use the network only if an offline attempt fails."""
        argv = [find_uv_bin(), *map(str, arguments), "--python", sys.executable, "--no-sources"]
        if self._no_index:
            argv.append("--no-index")
        if self.offline or prefer_cache:
            try:
                return _run_program([*argv, "--offline"], self.temp_directory, self._environment)
            except PiError:
                if self.offline:
                    raise
        return _run_program(argv, self.temp_directory, self._environment)


def _translate_pip_config() -> dict[str, str]:
    """Return pip's index options as uv's environment variables, for users who have configured only pip."""
    if any(name in os.environ for name in _INDEX_VARIABLES):
        return {}
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    uv_config_paths = (config_home / "uv" / "uv.toml", Path("/etc/uv/uv.toml"))
    has_uv_index = any("index" in read_optional_text(path) for path in uv_config_paths)
    options = {} if has_uv_index else _read_pip_options(config_home)
    variables = {}
    for option, variable in _VARIABLES_BY_PIP_OPTION.items():
        values = os.environ.get(f"PIP_{option.upper().replace('-', '_')}", options.get(option, "")).split()
        # pip ignores a local path that does not exist, whereas uv would fail.
        values = [value for value in values if not _is_missing_path(value)]
        if values:
            separator = "," if option == "find-links" else " "
            variables[variable] = separator.join(values)
    return variables


def _read_pip_options(config_home: Path) -> dict[str, str]:
    explicit_path = os.environ.get("PIP_CONFIG_FILE", "")
    if explicit_path == os.devnull:
        return {}
    paths: list[str | Path] = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        Path.home() / ".pip/pip.conf",
        config_home / "pip/pip.conf",
        Path.home() / "Library/Application Support/pip/pip.conf",
        explicit_path,
    ]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(paths, encoding="utf-8-sig")
    except (configparser.Error, ValueError) as error:
        raise PiError(f"pip's configuration cannot be read: {strip_url_credentials(str(error))}") from None
    options: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        options |= {name.replace("_", "-"): value for name, value in parser.items(section)}
    return options


def _is_missing_path(location: str) -> bool:
    return location.startswith(("/", "file:")) and not os.path.exists(location.removeprefix("file://"))
