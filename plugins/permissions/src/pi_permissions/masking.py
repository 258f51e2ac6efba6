"""Collection of the values to mask from the environment, the project and the home directory."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pi import Context, PiError, SecretScanner, ToolCall, read_text
from pi.utils import find_repository_root, find_secrets
from pi_permissions.directory_cache import DirectoryCache
from pi_permissions.secret_values import (
    MIN_LENGTH,
    extract_credential_values,
    extract_env_values,
    is_credential,
    is_exempt_value,
)
from pi_permissions.shape_scanner import ShapeScanner
lazy from pi_permissions.committed_secrets import read_objects
lazy from pi_permissions.file_listing import run_git
lazy from pi_permissions.path_classifier import PathClassifier

MAX_DIRECTORIES = 5000
_SEARCH_INTERVAL_FACTOR = 50
"""The minimum interval between two searches of the project, as a multiple of the duration of the first."""

# These lists are not in `data/`, because they are needed for the first prompt and parsing TOML would delay it.
_PROJECT_FILE_NAMES = frozenset({
    ".envrc", ".envrc.local", ".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", ".pgpass", ".git-credentials", ".dev.vars",
    ".sentryclirc", "credentials.json", "credentials.toml", "secrets.json", "secrets.toml", "secrets.yaml",
    "secrets.yml", "master.key", "local.settings.json", "local.properties", "keystore.properties", "key.properties",
    "terraform.tfvars", "secrets.tfvars", "secrets.auto.tfvars",
})  # fmt: skip
_TOP_LEVEL_FILE_NAMES = _PROJECT_FILE_NAMES | {"auth.json"}
"""At the top of a project `auth.json` is Composer's. Elsewhere it is usually a translation file."""
_HOME_FILES = (
    ".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", ".pgpass", ".my.cnf", ".git-credentials", ".boto", ".s3cfg",
    ".vault-token", ".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml",
    ".aws/credentials", ".kube/config", ".docker/config.json", ".cargo/credentials.toml", ".gem/credentials",
    ".gradle/gradle.properties", ".m2/settings.xml", ".cache/huggingface/token", ".codex/auth.json",
    ".claude/.credentials.json", ".config/gh/hosts.yml", ".config/glab-cli/config.yml", ".config/git/credentials",
    ".config/containers/auth.json", ".config/doctl/config.yaml", ".config/rclone/rclone.conf",
    ".config/gcloud/application_default_credentials.json",
)  # fmt: skip


class SecretCollector:
    """Collects the secret values for one session, and rereads a file only after it changes."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._nested_env_files: list[str] = []
        self._nested_credential_files: set[str] = set()
        self._next_search_time = 0.0
        self._file_versions: dict[str, tuple[int, int]] = {}
        self._has_read_environment = False
        self._top_level_cache = DirectoryCache(lambda name: ".env" in name.lower() or name in _TOP_LEVEL_FILE_NAMES)

    @cached_property
    def _classifier(self) -> PathClassifier:
        return PathClassifier(self._ctx.cwd, self._ctx.agent_dir)

    @cached_property
    def _top_directories(self) -> set[str]:
        return {
            os.path.realpath(directory)
            for directory in (self._ctx.cwd, find_repository_root(self._ctx.cwd))
            if directory
        }

    def list_env_files(self) -> list[str]:
        """Return the current top-level env files, and the nested ones from the last `search_project` call."""
        return self._collect_env_files(self._list_top_directories())

    def _list_top_directories(self) -> dict[str, list[str]]:
        return {directory: self._top_level_cache.list_names(directory) for directory in self._top_directories}

    def _collect_env_files(self, listings: dict[str, list[str]]) -> list[str]:
        paths = (path for directory, names in listings.items() for path in self._select_env_files(directory, names))
        return list(dict.fromkeys((*paths, *self._nested_env_files)))

    def _select_env_files(self, directory: str, names: Iterable[str]) -> Iterator[str]:
        paths = (os.path.join(directory, name) for name in names if ".env" in name.lower())
        return (path for path in paths if self._classifier.is_env_file(path))

    def is_search_due(self) -> bool:
        return time.monotonic() >= self._next_search_time

    def search_project(self) -> None:
        """Search up to `MAX_DIRECTORIES` of the project, breadth first, for env files and credential files."""
        start_time = time.monotonic()
        classifier = self._classifier
        env_files: list[str] = []
        queue = deque([classifier.project])
        for _ in range(MAX_DIRECTORIES):
            if not queue:
                break
            directory = queue.popleft()
            with contextlib.suppress(OSError), os.scandir(directory) as iterator:
                entries = list(iterator)
                env_files += self._select_env_files(directory, (entry.name for entry in entries))
                self._nested_credential_files.update(
                    entry.path for entry in entries if entry.name in _PROJECT_FILE_NAMES
                )
                subdirectories = (
                    entry.path for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name != ".git"
                )
                queue += (path for path in subdirectories if not classifier.is_kind("build-output", path))
        self._nested_env_files = env_files
        self._next_search_time = time.monotonic() + _SEARCH_INTERVAL_FACTOR * (time.monotonic() - start_time)

    @cached_property
    def scanner(self) -> ShapeScanner:
        """The scanner that this session shares with its parent and children."""
        root = self._ctx.root
        return ShapeScanner(root) if root.session is self._ctx.session else get_secret_collector(root).scanner

    def observe_call(self, call: ToolCall) -> None:
        """Record the values of `call`, which is about to run, and each credential file that it names at any depth."""
        self.scanner.observe_call(call)
        for effect in call.effects:
            if effect.path and effect.path.name in _PROJECT_FILE_NAMES:
                self._nested_credential_files.add(os.path.realpath(effect.path))

    def collect_new_secrets(self) -> list[str | SecretScanner]:
        """Return the scanner and the values of each source that has changed. The host keeps earlier values."""
        values: set[str] = set()
        if not self._has_read_environment:
            self._has_read_environment = True
            values.update(value for name, value in os.environ.items() if is_credential(name, value))
            values.update(find_secrets("\n".join(os.environ.values())))
        listings = self._list_top_directories()
        for path in filter(self._has_changed, self._collect_env_files(listings)):
            values |= extract_env_values(read_text_or_empty(path)) - extract_env_values(
                self.read_sibling_templates(path)
            )
        file_values: set[str] = set()
        for path in filter(self._has_changed, self._list_home_files()):
            file_values |= extract_credential_values(path, read_text_or_empty(path))
        for path in filter(self._has_changed, self._list_credential_files(listings)):
            file_values |= self._read_project_credentials(path)
        values |= self._remove_path_words(file_values)
        values = {value for value in values if len(value) >= MIN_LENGTH and not is_exempt_value(value)}
        return [self.scanner, *self.scanner.masked_values, *values]

    def _remove_path_words(self, values: set[str]) -> set[str]:
        """Return `values` without the words that occur in the project's paths, which masking would make unusable.

        A development database often has the name of its project as its password.
        """
        words = {value for value in values if len(value) >= MIN_LENGTH and re.fullmatch(r"[A-Za-z][a-z_./-]+", value)}
        if not words:
            return values
        cwd = str(self._ctx.cwd)
        tracked_paths = os.fsdecode(run_git(["ls-files", "-z", ":/"], cwd, max_bytes=None) or b"")
        paths = "\0".join([cwd, tracked_paths, *_list_directory(cwd)])
        return values - {word for word in words if word in paths}

    def _has_changed(self, path: str) -> bool:
        """Return whether `path` must be read: it is new or modified since the last call."""
        try:
            stat_result = os.stat(path)
        except OSError:
            return False
        previous_version = self._file_versions.get(path)
        self._file_versions[path] = (stat_result.st_mtime_ns, stat_result.st_size)
        return self._file_versions[path] != previous_version

    def _list_home_files(self) -> list[str]:
        home = os.path.expanduser("~")
        # Most of them do not exist, and `access` reports that without the cost of an exception.
        return [path for name in _HOME_FILES if os.access(path := f"{home}/{name}", os.F_OK)]

    def _list_credential_files(self, listings: dict[str, list[str]]) -> set[str]:
        paths = set(self._nested_credential_files)
        for directory, names in listings.items():
            paths.update(os.path.join(directory, name) for name in _TOP_LEVEL_FILE_NAMES.intersection(names))
        return paths

    def _read_project_credentials(self, path: str) -> set[str]:
        """Return the secret values in the file `path`, except for those that its committed version has too."""
        values = extract_credential_values(path, read_text_or_empty(path))
        if not values:
            return values
        directory, name = os.path.split(path)
        committed_text = read_objects([f"HEAD:./{name}".encode()], directory)
        return {value for value in values if value not in committed_text}

    def read_sibling_templates(self, path: str) -> str:
        """Return the text of the env templates in the directory of `path`. Their values are public."""
        directory = os.path.dirname(path)
        paths = (os.path.join(directory, name) for name in _list_directory(directory) if ".env" in name.lower())
        return "\n".join(
            read_text_or_empty(sibling_path)
            for sibling_path in paths
            if self._classifier.is_kind("template", sibling_path) and not os.path.islink(sibling_path)
        )


class _CollectorCache:
    """Session state that holds the collector."""

    collector: SecretCollector | None = None


def get_secret_collector(ctx: Context) -> SecretCollector:
    cache = ctx.state(_CollectorCache)
    if cache.collector is None:
        cache.collector = SecretCollector(ctx)
    return cache.collector


def read_text_or_empty(path: str) -> str:
    """Return the text of `path`, or "" if it is not a readable regular file, such as a password manager's pipe."""
    try:
        return read_text(Path(path))
    except OSError, PiError:
        return ""


def _list_directory(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
