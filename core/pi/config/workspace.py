"""The working directory and its configuration: directories, trust, plugin manifests and settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pi.config.approval import ApprovalStore
from pi.config.manifest import Manifest
from pi.config.settings import Layer, Scope, Settings, read_layers
from pi.config.trust import find_gated_paths, read_trust_decision, write_trust_decision
from pi.utils.paths import resolve_path

_DECISIONS_BY_DEFAULT_TRUST = {"always": True, "never": False, "ask": None}


class ConfigDirectory(NamedTuple):
    """A directory with the layout of `.pi/`."""

    scope: Scope
    """`bundle`, `user` or `project`."""
    path: Path
    """The path of the directory."""


def get_default_agent_dir() -> Path:
    """Return the directory in `PI_CODING_AGENT_DIR`, or `~/.pi/agent` if that is not set."""
    return resolve_path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent", Path.cwd())


def is_offline(flag: bool = False) -> bool:
    """Return whether offline mode is enabled, by the command-line `flag` or by `PI_OFFLINE`."""
    return flag or os.environ.get("PI_OFFLINE", "").lower() not in ("", "0", "false", "no")


class Workspace:
    """A working directory with its trust and configuration, which are read once, at construction.

    Args:
        cwd: The working directory. Defaults to that of the process.
        agent_dir: The user's configuration directory. Defaults to `PI_CODING_AGENT_DIR` or `~/.pi/agent`.
        trust: Overrides `trust.json` without changing it. `True` also approves the project's plugin sources.
        overrides: Settings that take precedence over every file.

    Raises:
        PiError: If a configuration file is invalid.
    """

    def __init__(
        self,
        cwd: Path | None = None,
        agent_dir: Path | None = None,
        *,
        trust: bool | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.cwd: Path = (cwd or Path.cwd()).absolute()
        """The absolute working directory."""
        self.agent_dir: Path = (agent_dir or get_default_agent_dir()).absolute()
        """The absolute path of the user's configuration directory."""
        self.trust: bool | None = trust
        """The `trust` argument. `trusted` is the effective value."""
        self.overrides: Mapping[str, Any] = overrides or {}
        """The settings that take precedence over every file."""

        user_layers = read_layers("user", self.agent_dir)
        decision = self._resolve_trust(user_layers)
        self.trusted: bool = bool(decision)
        """Whether the project's settings, resources and plugins may load."""
        self.skipped_paths: list[Path] = find_gated_paths(self.agent_dir, self.cwd) if decision is None else []
        """The project's paths that did not load because no trust decision has been made."""

        directories = [ConfigDirectory("user", self.agent_dir)]
        self._approvals = ApprovalStore(self.agent_dir, self.cwd)
        self._manifests = [Manifest.read("user", self.agent_dir)]
        self._unapproved_manifest: Manifest | None = None
        if self.trusted and self.cwd / ".pi" != self.agent_dir:
            directories.append(ConfigDirectory("project", self.cwd / ".pi"))
            self._read_project_manifest()

        bundles = find_bundle_directories(self._manifests, self.agent_dir)
        bundle_directories = [ConfigDirectory("bundle", directory) for _, directory in bundles.values()]
        self.places: list[ConfigDirectory] = [*bundle_directories, *directories]
        """The configuration directories in ascending precedence: bundles, the user's, then a trusted project's."""
        self.settings: Settings = self._read_settings(user_layers)
        """The merged settings."""

    @property
    def is_awaiting_approval(self) -> bool:
        """Whether a trusted project's plugin set did not load because its sources are new or changed."""
        return self._unapproved_manifest is not None

    def reload(self, *, trust: bool | None = None) -> Workspace:
        """Return a new workspace with the same arguments and the current content of the configuration files.

        Args:
            trust: Replaces the `trust` argument, unless it is `None`.

        Raises:
            PiError: If a configuration file is invalid.
        """
        if trust is None:
            trust = self.trust
        return Workspace(self.cwd, self.agent_dir, trust=trust, overrides=self.overrides)

    def save_trust_decision(self, decision: bool | None) -> None:
        """Store a trust decision for `cwd`. It applies to workspaces that are created afterwards.

        Args:
            decision: `True` trusts the project and approves its current plugin sources. `False` denies trust, and
                `None` removes the stored decision; both revoke the approvals.
        """
        if not decision:
            self._approvals.revoke_approvals()
        elif manifest := Manifest.read("project", self.cwd / ".pi"):
            self._approvals.approve_manifest(manifest)
        write_trust_decision(self.agent_dir, self.cwd, decision)

    def get_session_directory(self, override: str | None = None) -> Path | None:
        """Return the configured directory for session files, or `None` if the default applies.

        Args:
            override: A path that takes precedence over `PI_CODING_AGENT_SESSION_DIR` and the `sessionDir` setting.
        """
        directory = override or os.environ.get("PI_CODING_AGENT_SESSION_DIR") or self.settings.host.session_dir
        return resolve_path(directory, self.cwd) if directory else None

    def _resolve_trust(self, user_layers: list[Layer]) -> bool | None:
        if self.trust is not None:
            return self.trust
        decision = read_trust_decision(self.agent_dir, self.cwd)
        if decision is not None:
            return decision
        return _DECISIONS_BY_DEFAULT_TRUST[Settings(user_layers).host.default_project_trust]

    def _read_project_manifest(self) -> None:
        manifest = Manifest.read("project", self.cwd / ".pi")
        if not manifest:
            return
        if self.trust or self._approvals.is_approved(manifest):
            self._manifests.append(manifest)
        else:
            self._unapproved_manifest = manifest

    def _read_settings(self, user_layers: list[Layer]) -> Settings:
        layers = []
        for scope, directory in self.places:
            layers += user_layers if scope == "user" else read_layers(scope, directory)
        if self.overrides:
            layers.append(Layer("flag", None, self.overrides))
        return Settings(layers)


# These two are functions because `Workspace` is public API and `Manifest` is not.


def get_manifests(workspace: Workspace) -> list[Manifest]:
    """Return the user's manifest, then the project's if it has an approved one."""
    return list(workspace._manifests)


def get_unapproved_manifest(workspace: Workspace) -> Manifest | None:
    """Return a trusted project's manifest if its sources are new or changed."""
    return workspace._unapproved_manifest


def find_protected_bundles(manifests: list[Manifest], agent_dir: Path) -> list[str]:
    """Return the user's bundles that the project tries to disable or replace, but cannot because they have a gate."""
    user_manifest = manifests[0]
    names = []
    for name, entry in manifests[-1].bundles.items():
        user_entry = user_manifest.bundles.get(name)
        if user_entry is None or not user_entry.enabled:
            continue
        is_overridden = not entry.enabled or entry.source not in (None, user_entry.source)
        if is_overridden and user_manifest.has_gate_in_bundle(name, agent_dir):
            names.append(name)
    return names


def find_enabled_bundles(manifests: list[Manifest], agent_dir: Path) -> dict[str, Manifest]:
    """Return the name of each enabled bundle with the highest-precedence manifest that defines its source."""
    defining_manifests: dict[str, Manifest] = {}
    enabled_by_name = {}
    for manifest in manifests:
        for name, entry in manifest.bundles.items():
            enabled_by_name[name] = entry.enabled
            if entry.source or name not in defining_manifests:
                defining_manifests[name] = manifest
    for name in find_protected_bundles(manifests, agent_dir):
        defining_manifests[name] = manifests[0]
        enabled_by_name[name] = True
    return {name: manifest for name, manifest in defining_manifests.items() if enabled_by_name[name]}


def find_bundle_directories(manifests: list[Manifest], agent_dir: Path) -> dict[str, tuple[Manifest, Path]]:
    """Return the defining manifest and the directory of each enabled bundle that is on disk, by name."""
    bundles = {}
    for name, manifest in find_enabled_bundles(manifests, agent_dir).items():
        directory = manifest.get_bundle_directory(name, agent_dir)
        if directory and directory.is_dir():
            bundles[name] = (manifest, directory)
    return bundles
