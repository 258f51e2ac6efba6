"""The `Service` of the `local` provider."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence

from pi import UI, Auth, Host, Http, Model, Part, PiError, Provider, Request, Service, Session, replace
from pi.utils import resolve_path
from pi_local.settings import LocalSettings
lazy from pi_local.model_selection import select_model
lazy from pi_local.server import LlamaServer, find_program, list_downloaded_models

API_NAME = "llama-server"
_REPOSITORY_PATTERN = r"\w[\w.-]*/\w[\w.-]*(:\w[\w.-]*)?"


class LocalModels(Service):
    """Resolves local model ids, and runs one `LlamaServer` for each model in use."""

    kind = "local"
    title = "A model on this machine, with no account"
    supports_discovery = True

    def __init__(self, host: Host) -> None:
        self._host = host
        self._servers: dict[str, LlamaServer] = {}

    @property
    def _settings(self) -> LocalSettings:
        return self._host.settings.read("local", LocalSettings)

    def resolve_unlisted_model(self, provider: Provider, id: str) -> Model | None:
        if provider.api != API_NAME or not id:  # `models.json` defines another provider with this name
            return None
        if id.lower().endswith(".gguf"):
            path = resolve_path(id, self._host.workspace.cwd)
            if not path.is_file():
                raise PiError(f"There is no model file {path}.")
            return self._build_model(str(path))
        if re.fullmatch(_REPOSITORY_PATTERN, id):
            return self._build_model(id)
        if not any(id.lower() in model.id.lower() for model in self._host.models.catalog.get_models(provider.id)):
            raise PiError(f"Invalid local model {id!r}: expected local/FILE.gguf or local/OWNER/REPO[:QUANT].")
        return None

    def _build_model(self, model_id: str) -> Model:
        """Return a provisional model. It allows all thinking levels until its server reports the supported ones."""
        return Model(model_id, os.path.basename(model_id), reasoning=True, context_window=self._settings.context_window)

    async def discover_models(self, provider: Provider, auth: Auth, http: Http) -> Sequence[Model]:
        if provider.api != API_NAME:
            return []
        return [self._build_model(model_id) for model_id in await list_downloaded_models(self._host, self._settings)]

    async def log_in(self, provider: Provider, ui: UI, http: Http, *, browser: bool = True) -> Model | None:

        if provider.api != API_NAME:
            raise PiError(f"{self._host.models.catalog.path} has a provider named `local`. Rename it first.")
        find_program(self._settings)
        model_id = await select_model(ui, await list_downloaded_models(self._host, self._settings))
        if model_id is None:
            return None
        model = self._host.models.catalog.get_model(provider.id, model_id).model
        loaded_model = await self._get_server(model).wait_until_ready()
        await self._host.models.discover_models(provider.id)
        return loaded_model

    def _get_server(self, model: Model) -> LlamaServer:
        """Return the server for `model`. Starting one first stops the unused servers, to free their memory."""
        server = self._servers.get(model.id)
        if server is None or server.needs_restart:
            required_ids = {session_model.id for session_model in _get_models_in_use(self._host.sessions)} - {model.id}
            idle_ids = [
                model_id
                for model_id, running_server in self._servers.items()
                if model_id not in required_ids and not running_server.active_request_count
            ]
            servers_to_stop = [self._servers.pop(model_id) for model_id in idle_ids]
            server = self._servers[model.id] = LlamaServer(self._host, self._settings, model, servers_to_stop)
        return server

    async def prepare_session(self, session: Session) -> None:
        """Wait for the model of `session` to load, and apply its actual limits. The next request reports a failure."""
        model = session.require_model()
        server = self._get_server(model)
        await asyncio.wait([server.start_task])
        if server.model and session.model is model and model != server.model:
            await session.update_model(server.model)

    async def stream(self, request: Request, auth: Auth, http: Http) -> AsyncIterator[Part]:
        server = self._get_server(request.model)
        server.active_request_count += 1
        try:
            model = await server.wait_until_ready()
            server_request = replace(request, model=replace(model, sampling_params=request.model.sampling_params))
            parts = self._host.models.api("openai-completions").stream(server_request, server.auth, http)
            async with contextlib.aclosing(parts):  # type: ignore[type-var]
                async for part in parts:
                    yield part
        finally:
            server.active_request_count -= 1

    async def close(self) -> None:
        while self._servers:
            await self._servers.popitem()[1].stop()


def _get_models_in_use(sessions: Sequence[Session]) -> list[Model]:
    models = [session.model for session in sessions if session.model]
    return models + [model for session in sessions for model in _get_models_in_use(session.children)]
