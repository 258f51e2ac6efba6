"""Runs `pi` as a subprocess. The benchmarks also use this module to run the TypeScript Pi."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from pi.testing import ScriptedServer
from tests.support.programs import PATH

PI_EXECUTABLE = str(Path(sys.executable).with_name("pi"))
_UV_CACHE_DIRECTORY = os.environ.get("UV_CACHE_DIR") or str(Path.home() / ".cache" / "uv")


def reset_inherited_signals():
    """Give child processes the default disposition of each signal that this process inherited as `SIG_IGN`.

    A shell ignores SIGINT and SIGQUIT in a background job, and `nohup` ignores SIGHUP. `SIG_IGN` survives `exec`,
    so pi would ignore the signals that tests send. `exec` resets a handler, so a no-op handler replaces `SIG_IGN`.
    """
    for signal_number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(signal_number) == signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: None)


reset_inherited_signals()


class CliResult(NamedTuple):
    """The exit code and the decoded output of a finished process."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """The parsed JSON lines of stdout."""
        return [json.loads(line) for line in self.stdout.split("\n") if line]


class Cli(contextlib.ExitStack):
    """Runs `command` with a temporary home and project under `root`. Closing it stops its processes and servers."""

    def __init__(self, root, command=(PI_EXECUTABLE,)):
        super().__init__()
        self.root = root.resolve()
        self.command = list(command)
        self.home = self.root / "home"
        self.agent_dir = self.home / ".pi" / "agent"
        self.project = self.root / "project"
        self.agent_dir.mkdir(parents=True)
        self.project.mkdir()
        excluded_prefixes = ("PI_", "XDG_", "PYTHON", "GIT_", "VIRTUAL_ENV", "NO_COLOR")
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(excluded_prefixes) and "API_KEY" not in name
        }
        self.env |= {
            "HOME": str(self.home),
            "PATH": PATH,
            "UV_CACHE_DIR": _UV_CACHE_DIRECTORY,
            "PI_SKIP_VERSION_CHECK": "1",
        }
        self.env |= {"PI_TELEMETRY": "0"}
        self.configure(retry={"baseDelayMs": 1})

    def write(self, path, content):
        """Write `content` to `path`, relative to the project. Values other than `str` and `bytes` become JSON."""
        target = self.project / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    def configure(self, **settings):
        """Set the top-level keys `settings` in the user's `settings.json`."""
        path = self.agent_dir / "settings.json"
        stored_settings = json.loads(path.read_text()) if path.exists() else {}
        self.write(path, stored_settings | settings)

    def serve_model(self, *replies, **model_fields):
        """Start a `ScriptedServer` for `replies`, and configure it as the default model, `scripted/m1`."""
        server = self.enter_context(ScriptedServer(*replies))
        self.write(self.agent_dir / "models.json", {"providers": {"scripted": server.provider(**model_fields)}})
        return server

    def start(self, *arguments, cwd=None, env=None, **options):
        """Start a process with piped output and return it. Its process group is killed when this object closes."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=cwd or self.project,
            env=self.env | (env or {}),
            start_new_session=True,
            **pipes | options,
        )
        self.enter_context(process)
        self.callback(_kill_process_group, process)
        return process

    def run(self, *arguments, input=None, timeout=200, **options):
        """Run a process to completion and return its `CliResult`. Fail if stderr contains a traceback."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(input.encode() if isinstance(input, str) else input, timeout)
        result = CliResult(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
        assert "Traceback (most recent call last)" not in result.stderr, result.stderr
        return result

    def expect_success(self, *arguments, **options):
        """Run a process, assert exit code 0, and return its `CliResult`."""
        result = self.run(*arguments, **options)
        assert result.exit_code == 0, result.stderr or result.stdout
        return result

    def expect_failure(self, *arguments, **options):
        """Run a process, assert exit code 1, and return its stderr."""
        result = self.run(*arguments, **options)
        assert result.exit_code == 1, result
        return result.stderr

    @contextlib.contextmanager
    def limit_file_size(self, kilobytes):
        """Limit the size of files that processes write to `kilobytes`, to simulate a full disk."""
        original_command = self.command
        self.command = [
            "bash",
            "-c",
            f'ulimit -f {kilobytes}; PYTHONDONTWRITEBYTECODE=1 exec "$@"',
            "-",
            *original_command,
        ]
        yield
        self.command = original_command

    @property
    def session_files(self):
        """The session files, oldest first."""
        return sorted(self.agent_dir.glob("sessions/*/*.jsonl"))


def _kill_process_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
