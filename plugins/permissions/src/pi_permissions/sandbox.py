"""Execution of the agent's shell commands under bubblewrap."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pi import Context, PiError, Shell, replace
from pi.utils import describe_error, find_secrets, is_credential_name, read_optional_text, resolve_path
from pi_permissions.masking import get_secret_collector
from pi_permissions.path_classifier import PathClassifier, is_within
from pi_permissions.policy.decisions import Policy, get_policy
from pi_permissions.policy.settings import SandboxSettings

OPT_OUT_PREFIX = "PI_SANDBOX=off"
PROBE_TIMEOUT_SECONDS = 10
_ISOLATION_OPTIONS = ("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_SYSTEM_MOUNTS = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")


def build_sandbox_prompt(settings: SandboxSettings) -> str:
    """Return the system prompt section that describes the sandbox."""
    network = "" if settings.network else " There is no network."
    return (
        f"Shell commands run in a sandbox: only the project and /tmp can be written, and secrets are hidden.{network} "
        f"If a command must run outside it, start the command with `{OPT_OUT_PREFIX} `, and the user will be asked."
    )


def has_opt_out_prefix(command: str) -> bool:
    return re.match(rf"\s*{OPT_OUT_PREFIX}[\s;]", command) is not None


class _ProbeResult:
    """Session state: after the probe, either the path of `bwrap` or an error message."""

    executable: str | None = None
    error: str | None = None


async def probe_sandbox(ctx: Context) -> str | None:
    """Return an error message if the sandbox is enabled and does not work. The probe runs once per session."""
    probe = ctx.state(_ProbeResult)
    settings = get_policy(ctx).settings.sandbox
    if settings.enabled and not (probe.executable or probe.error):
        executable = shutil.which("bwrap")
        cause = await _run_probe(executable, settings, ctx) if executable else "bubblewrap (bwrap) is not installed"
        if cause:
            probe.error = f"The sandbox does not work, so every shell command asks: {cause}"
            ctx.warn(probe.error)
        else:
            probe.executable = executable
    return probe.error


async def _run_probe(executable: str, settings: SandboxSettings, ctx: Context) -> str | None:
    """Run `true` in the sandbox, and return the error message if that fails."""
    argv = [executable, *_get_isolation_options(settings), *_SYSTEM_MOUNTS, "true"]
    try:
        result = await ctx.run(argv, timeout=PROBE_TIMEOUT_SECONDS)
    except (OSError, PiError) as error:
        return describe_error(error)
    if result.returncode:
        return result.stderr.decode(errors="replace").strip() or "bwrap failed"
    return None


def wrap_shell(
    shell: Shell, policy: Policy, classifier: PathClassifier, is_withheld: Callable[[str], bool], ctx: Context
) -> Shell:
    """Return `shell` with a `bwrap` command line and no credential variables. `is_withheld` selects paths to hide."""
    settings = policy.settings.sandbox
    mounts = [
        *_SYSTEM_MOUNTS,
        *_hide_sockets(),
        *_bind_writable_paths(settings, classifier),
        *_bind_protected_paths(classifier),
        *_hide_secrets(policy, classifier, is_withheld, ctx),
        # The session directory contains approvals, and may be in /tmp.
        *_bind_paths("--ro-bind", [os.path.realpath(ctx.root.session_dir())]),
    ]
    executable = str(ctx.state(_ProbeResult).executable)
    argv = (executable, *_get_isolation_options(settings), *mounts, "--chdir", str(shell.cwd), "--", *shell.argv)
    environment = {
        name: value
        for name, value in shell.env.items()
        if not (is_credential_name(name) or name == "SSH_AUTH_SOCK" or any(find_secrets(value)))
    }
    return replace(shell, argv=argv, env=environment)


def _get_isolation_options(settings: SandboxSettings) -> tuple[str, ...]:
    return _ISOLATION_OPTIONS if settings.network else (*_ISOLATION_OPTIONS, "--unshare-net")


def _bind_paths(option: str, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        yield from (f"{option}-try", path, path)


def _hide_sockets() -> Iterator[str]:
    """Yield options that hide `/run`, whose sockets, such as Docker's, give access to the host."""
    if os.path.isdir("/run"):
        yield from ("--tmpfs", "/run")
        required_paths = (os.path.realpath("/etc/resolv.conf"), "/run/current-system")
        yield from _bind_paths("--ro-bind", (path for path in required_paths if is_within(path, "/run")))


def _bind_writable_paths(settings: SandboxSettings, classifier: PathClassifier) -> Iterator[str]:
    caches = (os.path.realpath(resolve_path(path, Path(classifier.project))) for path in settings.writable)
    for root, excluded_entries in classifier.scratch_roots.items():
        yield from _bind_paths("--bind", [root])
        yield from _bind_paths("--ro-bind", excluded_entries)
    yield from _bind_paths("--bind", (*caches, classifier.project))
    if not is_within(classifier.project, classifier.agent_dir):
        yield from _bind_paths("--ro-bind", [classifier.agent_dir])


def _bind_protected_paths(classifier: PathClassifier) -> Iterator[str]:
    """Yield read-only mounts for the hooks and configuration that Git and pi later use outside the sandbox."""
    base_directories = (classifier.project, classifier.cwd)
    dot_git = Path(classifier.project, ".git")
    read_only_directories = {Path(base, ".pi") for base in base_directories}
    config_paths = (Path(base, name) for base in base_directories for name in (".agents", ".mcp.json"))
    yield from _bind_paths("--ro-bind", sorted({os.path.realpath(path) for path in config_paths if path.exists()}))
    if dot_git.exists():
        git_dir = dot_git
        common_dir = dot_git
        if dot_git.is_file():  # a linked work tree, or a submodule
            git_dir = Path(classifier.project, read_optional_text(dot_git).removeprefix("gitdir:").strip()).resolve()
            common_dir = (git_dir / read_optional_text(git_dir / "commondir").strip()).resolve()
        if (common_dir / "objects").is_dir():
            yield from _bind_paths("--bind", [str(common_dir)])  # a mount point cannot be renamed and replaced
            read_only_directories.add(common_dir / "hooks")
        git_files = (dot_git, common_dir / "config", git_dir / "config.worktree", git_dir / "commondir")
        yield from _bind_paths("--ro-bind", (str(file) for file in git_files if file.is_file()))
    for directory in sorted(map(os.path.realpath, read_only_directories)):
        if os.path.exists(directory):
            yield from _bind_paths("--ro-bind", [directory])
        else:
            yield from _mount_empty_directory(directory)


def _hide_secrets(
    policy: Policy, classifier: PathClassifier, is_withheld: Callable[[str], bool], ctx: Context
) -> Iterator[str]:
    """Yield mounts that hide secrets and the literal paths of deny rules. Paths that the user allows stay visible."""
    rules = (rule for layer in policy.layers for rule in layer.get_rules("path_read"))
    denied_paths = (rule.pattern.expanded_text.removesuffix("/*") for rule in rules if rule.action == "deny")
    paths = {
        *classifier.get_locations("secret"),
        *get_secret_collector(ctx).list_env_files(),
        *(os.path.join(classifier.project, path) for path in denied_paths),
    }
    hidden_paths: list[str] = []
    for path in filter(is_withheld, sorted(filter(os.path.exists, paths))):
        real_path = os.path.realpath(path)
        if any(is_within(real_path, parent) for parent in hidden_paths) or is_within(classifier.project, real_path):
            continue
        hidden_paths.append(real_path)
        if os.path.isdir(real_path):
            yield from _mount_empty_directory(real_path)
        else:
            yield from ("--dev-bind", os.devnull, real_path)


def _mount_empty_directory(directory: str) -> tuple[str, ...]:
    return ("--tmpfs", directory, "--remount-ro", directory)
