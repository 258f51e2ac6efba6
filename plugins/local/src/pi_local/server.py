"""The lifecycle of one `llama-server` process, including the model download."""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
from asyncio.subprocess import Process
from collections.abc import Sequence

from pi import Auth, Host, Model, ModelError, PiError, replace
from pi.utils import describe_error
from pi_local.progress import ProgressReporter
from pi_local.settings import LocalSettings

POLL_SECONDS = 0.05
CACHE_LIST_TIMEOUT_SECONDS = 30


def find_program(settings: LocalSettings) -> str:
    """Return the path of `settings.command`. Raises `PiError` with install instructions if it is not found."""
    program = shutil.which(os.path.expanduser(settings.command))
    if program:
        return program
    install_commands = "`brew install llama.cpp`"
    if sys.platform != "darwin":
        install_commands += " or `conda install -c conda-forge llama.cpp`"
    raise PiError(
        f"Local models need {settings.command}, which is not installed. Install llama.cpp with {install_commands}, "
        "or download a build from https://github.com/ggml-org/llama.cpp/releases. "
        "If it is not on PATH, set `local.command`."
    )


async def list_downloaded_models(host: Host, settings: LocalSettings) -> list[str]:
    """Return the repositories in llama.cpp's cache, as `OWNER/REPO:QUANT`."""
    try:
        process = await host.spawn_process([find_program(settings), "--cache-list"], stdout=subprocess.PIPE)
    except PiError, OSError:
        return []
    try:
        output, _ = await asyncio.wait_for(process.communicate(), CACHE_LIST_TIMEOUT_SECONDS)
    except TimeoutError:
        return []
    finally:
        await host.end_process(process)
    return re.findall(r"^\s*\d+\. (\S+/\S+)", output.decode(errors="replace"), re.MULTILINE)


class LlamaServer:
    """A server process that starts on construction. Aborting a request that waits for it does not cancel the start."""

    def __init__(
        self, host: Host, settings: LocalSettings, requested_model: Model, servers_to_stop: Sequence[LlamaServer]
    ) -> None:
        self._host = host
        self._settings = settings
        self._requested_model = requested_model
        self._process: Process | None = None
        self._progress = ProgressReporter(host.ui, requested_model.name)
        self._failure: PiError | None = None
        self._is_failure_reported = False
        # Without a key, any other user of this machine, or any web page, could use the server.
        self.auth = Auth(secrets.token_urlsafe(24))
        self.model: Model | None = None
        """The model with the limits that the server reports, or `None` until it has loaded."""
        self.active_request_count = 0
        self.start_task = asyncio.create_task(self._start_server(servers_to_stop))

    @property
    def needs_restart(self) -> bool:
        """Whether the next request needs a new server: this one has exited, or its start failure was reported."""
        return self._is_failure_reported or bool(self.model and self._process and self._process.returncode is not None)

    async def wait_until_ready(self) -> Model:
        await asyncio.shield(self.start_task)
        if self.model is None:
            self._is_failure_reported = True
            raise PiError(str(self._failure))
        return self.model

    async def _start_server(self, servers_to_stop: Sequence[LlamaServer]) -> None:
        try:
            await asyncio.gather(*(server.stop() for server in servers_to_stop))
            self.model = await self._launch_process()
        except (PiError, OSError) as error:
            self._failure = PiError(describe_error(error))
            await self._end_process()
        finally:
            self._progress.finish()

    async def _launch_process(self) -> Model:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [find_program(self._settings), *self._build_arguments(), "--host", "127.0.0.1", "--port", str(port)]
        environment = self._host.get_child_environment() | {"LLAMA_API_KEY": self.auth.key or ""}
        with self._progress.open_pty() as pty_fd:
            self._process = await self._host.spawn_process(command, env=environment, stdout=pty_fd, stderr=pty_fd)
        url = f"http://127.0.0.1:{port}"
        while not await self._is_healthy(url):
            if self._process.returncode is not None:
                raise PiError(self._format_exit_error(self._process.returncode))
            await asyncio.sleep(POLL_SECONDS)
        return await self._fetch_model_properties(url)

    def _build_arguments(self) -> list[str]:
        model = self._requested_model
        source_arguments = ["--model" if os.path.isabs(model.id) else "--hf-repo", model.id]
        default_arguments = [
            "--ctx-size",
            str(model.context_window),
            "--parallel",
            "1",
            "--jinja",
            "--no-webui",
            "--no-slots",
        ]
        if self._host.offline:
            default_arguments.append("--offline")
        return [*source_arguments, *default_arguments, *self._settings.args]

    async def _is_healthy(self, url: str) -> bool:
        with contextlib.suppress(ModelError):
            await self._host.models.http.request_json(f"{url}/health")
            return True
        return False

    async def _fetch_model_properties(self, url: str) -> Model:
        """Return the model with the context window, thinking levels and input types reported by the server at `url`."""
        models = self._host.models
        preset = replace(models.catalog.get_provider("llama.cpp"), base_url=f"{url}/v1")
        assert preset.service is not None
        served_model = next(iter(await preset.service.discover_models(preset, self.auth, models.http)), None)
        if served_model is None:
            raise PiError(f"{self._requested_model.name} is not a chat model.")
        properties = await models.http.request_json(f"{url}/props", headers=self.auth.bearer_headers)
        if properties.get("chat_template_caps", {}).get("supports_tool_calls") is False:
            self._host.warn(
                f"{self._requested_model.name} does not support tool calls. `/login local` suggests models that do."
            )
        return replace(
            self._requested_model,
            base_url=preset.base_url,
            compat=preset.compat | self._requested_model.compat,
            context_window=served_model.context_window,
            reasoning=served_model.reasoning,
            thinking_level_map=served_model.thinking_level_map,
            input=served_model.input,
        )

    def _format_exit_error(self, exit_code: int) -> str:
        if exit_code < 0:
            advice = "It may have run out of memory: use a smaller model, or lower `local.contextWindow`."
        elif os.path.isabs(self._requested_model.id):
            advice = "Check that the file is a complete GGUF model, and that llama.cpp is up to date."
        elif self._host.offline:
            advice = "Nothing is downloaded while pi is offline."
        else:
            advice = "Check the name and your connection. A gated repository needs HF_TOKEN."
        error_output = self._progress.get_error_output()
        return f"llama-server could not load {self._requested_model.id}. {advice}\n{error_output}".rstrip()

    async def _end_process(self) -> None:
        if self._process:
            await self._host.end_process(self._process)
        self._progress.close()

    async def stop(self) -> None:
        self.start_task.cancel()
        await asyncio.wait([self.start_task])
        await self._end_process()
