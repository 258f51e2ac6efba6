"""The handlers of the RPC commands."""

import asyncio
import base64
from collections.abc import Awaitable, Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from pi.agent.navigation import Navigation, NavigationRefused
from pi.config.schema import QueueMode
from pi.frontends import session_stats
from pi.frontends.rpc.transport import Record, RecordWriter, build_record
from pi.frontends.session_controller import SessionController
from pi.host.session import Session
from pi.model.images import load_image
from pi.model.spec import Model, ThinkingLevel
from pi.sessions.index import PLACEHOLDER_TYPE, Node
from pi.sessions.log import SessionLog
from pi.sessions.summary import list_sessions
from pi.tools.shell import ShellResult
from pi.types.messages import Image
from pi.utils.errors import PiError
from pi.utils.jsonio import encode_json
from pi.utils.paths import resolve_path
lazy from pi.frontends.export import export_html

JSON_NULL = msgspec.Raw(b"null")
"""A handler returns this to send `"data": null`. Returning `None` omits the field."""


class RpcCommands:
    """One public method for each command, named after its `type`.

    The parameters are the fields of the command, and the return value is the `data` of the response.
    """

    def __init__(self, controller: SessionController, writer: RecordWriter) -> None:
        self._controller = controller
        self._writer = writer

    @property
    def _session(self) -> Session:
        return self._controller.session

    # Prompting

    async def prompt(
        self, message: str, images: Sequence[Image] = (), streaming_behavior: Literal["steer", "followUp"] | None = None
    ) -> Record:
        if streaming_behavior == "steer":
            return await self.steer(message, images)
        if streaming_behavior == "followUp":
            return await self.follow_up(message, images)
        if self._session.busy and not message.startswith("/"):
            raise PiError('The agent is working. Set streamingBehavior to "steer" or "followUp", or abort first.')
        return {"disposition": await self._session.submit(message, _decode_images(images))}

    async def steer(self, message: str, images: Sequence[Image] = ()) -> Record:
        return {"disposition": await self._session.steer(message, _decode_images(images))}

    async def follow_up(self, message: str, images: Sequence[Image] = ()) -> Record:
        return {"disposition": await self._session.follow_up(message, _decode_images(images))}

    async def abort(self) -> None:
        await self._session.abort()

    async def abort_retry(self) -> None:
        self._session.abort_retry()

    async def clear_queue(self) -> Record:
        queued = await self._session.clear_queue()
        return {"steering": queued.steering, "followUp": queued.follow_up}

    async def compact(self, custom_instructions: str = "") -> object:
        await self._session.abort()
        return await self._session.compact(custom_instructions)

    async def bash(self, command: str, exclude_from_context: bool = False, id: Any = None) -> Record:
        sent_output = ""

        async def send_output_delta(partial_result: ShellResult) -> None:
            nonlocal sent_output
            if delta := _get_output_delta(sent_output, partial_result.output):
                sent_output = partial_result.output
                update = build_record(type="bash_execution_update", id=id, delta=delta)
                if drain_waiter := self._writer.send_record(update):
                    await drain_waiter

        result = await self._session.run_user_shell(
            command, exclude_from_context=exclude_from_context, on_output=send_output_delta
        )
        await send_output_delta(ShellResult(result.output, None))
        return {
            "output": result.output,
            "exitCode": result.exit_code,
            "cancelled": result.cancelled,
            "truncated": result.truncated,
            **build_record(fullOutputPath=result.full_output_path),
        }

    async def abort_bash(self) -> None:
        await self._session.abort_user_shells()

    # State

    async def get_state(self) -> Record:
        session = self._session
        return build_record(
            model=session.model and _remove_headers(session.model),
            thinkingLevel=session.thinking,
            isStreaming=session.busy,
            isCompacting=session.is_compacting,
            steeringMode=session.run_settings.steering_mode,
            followUpMode=session.run_settings.follow_up_mode,
            sessionFile=session.path and str(session.path),
            sessionId=session.id,
            sessionName=session.log.name,
            autoCompactionEnabled=session.run_settings.auto_compaction,
            messageCount=len(session.messages),
            pendingMessageCount=len(session.queued.steering) + len(session.queued.follow_up),
        )

    async def get_messages(self) -> Record:
        return {"messages": self._session.messages}

    async def get_last_assistant_text(self) -> Record:
        return {"text": session_stats.get_last_reply_text(self._session)}

    async def get_session_stats(self) -> Record:
        return build_record(**session_stats.compute_statistics(self._session))

    async def get_commands(self) -> Record:
        session = self._session
        agent_dir = session.host.workspace.agent_dir
        plugins = session.host.plugins
        records = []
        for plugin_name, command in (await session.get_commands()).values():
            if command.hidden:
                continue
            plugin_info = plugins.get(plugin_name)
            path = command.path or (plugin_info and plugin_info.file)
            is_project_file = path and path.is_relative_to(session.cwd) and not path.is_relative_to(agent_dir)
            source_info = {
                "path": str(path or plugin_name),
                "source": plugin_name,
                "scope": "project" if is_project_file else "user",
                "origin": "top-level" if path else "package",
            }
            fields = {"name": command.name, "description": command.description, "source": command.source}
            records.append(fields | {"sourceInfo": source_info})
        return {"commands": records}

    # Models and modes

    async def get_available_models(self) -> Record:
        return {"models": list(map(_remove_headers, self._controller.host.models.catalog.get_usable_models()))}

    async def set_model(self, provider: str, model_id: str) -> Model:
        await self._controller.host.load_provider(provider)
        choice = self._controller.host.models.catalog.get_model(provider, model_id)
        if not choice.is_listed:
            raise PiError(f"{provider} has no model {model_id!r}. Use get_available_models to list the models.")
        await self._session.set_model(choice.model)
        return _remove_headers(choice.model)

    async def cycle_model(self) -> object:
        if not await self._controller.cycle_model():
            return JSON_NULL
        return {
            "model": _remove_headers(self._session.require_model()),
            "thinkingLevel": self._session.thinking,
            "isScoped": bool(self._controller.host.settings.host.enabled_models),
        }

    async def get_available_thinking_levels(self) -> Record:
        return {"levels": self._session.require_model().thinking_levels}

    async def set_thinking_level(self, level: ThinkingLevel) -> None:
        await self._session.set_thinking(level)

    async def cycle_thinking_level(self) -> object:
        level = await self._controller.cycle_thinking_level()
        return {"level": level} if level else JSON_NULL

    async def set_steering_mode(self, mode: QueueMode) -> None:
        self._session.run_settings.steering_mode = mode

    async def set_follow_up_mode(self, mode: QueueMode) -> None:
        self._session.run_settings.follow_up_mode = mode

    async def set_auto_compaction(self, enabled: bool) -> None:
        self._session.run_settings.auto_compaction = enabled

    async def set_auto_retry(self, enabled: bool) -> None:
        self._session.run_settings.auto_retry = enabled

    # Sessions

    async def set_session_name(self, name: str) -> None:
        await self._session.set_name(name)

    async def list_sessions(self, all: bool = False) -> Record:
        paths = self._controller.host.store.list_paths(all_projects=all)
        return {"sessions": await asyncio.to_thread(list_sessions, paths)}

    async def new_session(self, parent_session: str | None = None) -> Record:
        parent_path = resolve_path(parent_session, self._session.cwd) if parent_session else None
        await self._controller.create_session(parent_path)
        return {"cancelled": False}

    async def switch_session(self, session_path: str) -> Record:
        await self._controller.resume_session(self._controller.host.store.resolve_reference(session_path))
        return {"cancelled": False}

    async def clone(self) -> Record:
        return await _run_navigation(self._controller.fork_session())

    async def fork(self, entry_id: str) -> Record:
        return await _run_navigation(self._controller.fork_session(entry_id), prompt_field="text")

    async def navigate_tree(self, entry_id: str, summarize: bool = False, custom_instructions: str = "") -> Record:
        navigation = self._session.navigate(entry_id, summary_instructions=custom_instructions if summarize else None)
        data = await _run_navigation(navigation, prompt_field="editorText")
        return data | {"leafId": self._session.log.leaf_id}

    async def set_label(self, entry_id: str, label: str | None = None) -> None:
        self._session.set_label(entry_id, label)

    async def get_fork_messages(self) -> Record:
        user_messages = session_stats.iter_user_messages(self._session.log)
        return {"messages": [{"entryId": entry_id, "text": message.text} for entry_id, message in user_messages]}

    async def get_entries(self, since: str | None = None) -> Record:
        log = self._session.log
        start_index = log.get_index(since) + 1 if since else 0
        entries = [_read_raw_entry(log, node) for node in log.nodes[start_index:] if node.type != PLACEHOLDER_TYPE]
        return {"entries": entries, "leafId": log.leaf_id}

    async def get_tree(self) -> Record:
        return {"tree": msgspec.Raw(_encode_tree(self._session.log)), "leafId": self._session.log.leaf_id}

    async def export_html(self, output_path: str | None = None) -> Record:
        session = self._session
        path = resolve_path(output_path, session.cwd) if output_path else None
        return {"path": str(export_html(session.log, path, session.host.workspace.agent_dir))}


async def _run_navigation(navigation: Awaitable[Navigation], prompt_field: str | None = None) -> Record:
    """Await `navigation`, and return the response data, with the text of the target prompt in `prompt_field`."""
    try:
        prompt = (await navigation).prompt
    except NavigationRefused as error:
        return build_record(cancelled=True, reason=str(error) or None)
    data: Record = {"cancelled": False}
    if prompt_field:
        data[prompt_field] = prompt.text if prompt else ""
    return data


def _remove_headers(model: Model) -> Model:
    """Return `model` without its HTTP headers, which may contain API keys."""
    return replace(model, headers={})


def _decode_images(images: Sequence[Image]) -> list[Image]:
    try:
        return [load_image(base64.b64decode(image.data)) for image in images]
    except ValueError as error:
        raise PiError(f"The `data` of an image is not Base64: {error}.") from None


def _get_output_delta(previous_output: str, output: str) -> str:
    """Return the part of `output` that follows `previous_output`. The start of `output` may have been truncated."""
    if output.startswith(previous_output):
        return output[len(previous_output) :]
    _, overlap, delta = output.partition(previous_output[-1000:])
    return delta if overlap else output


def _read_raw_entry(log: SessionLog, node: Node) -> msgspec.Raw:
    return msgspec.Raw(log.read_line(node).strip())


def _encode_tree(log: SessionLog) -> bytes:
    """Encode the entry tree as JSON iteratively, because its depth would exceed a recursive encoder's limit."""
    nodes_by_parent = session_stats.group_nodes_by_parent(log)
    labels = log.labels
    parts = [b"["]
    stack = [iter(nodes_by_parent.get(None, ()))]
    while stack:
        if node := next(stack[-1], None):
            if not parts[-1].endswith(b"["):
                parts.append(b",")
            encoded_node = encode_json(build_record(entry=_read_raw_entry(log, node), label=labels.get(node.id)))
            parts.append(encoded_node.removesuffix(b"}") + b',"children":[')
            stack.append(iter(nodes_by_parent.get(node.id, ())))
        else:
            stack.pop()
            parts.append(b"]}" if stack else b"]")
    return b"".join(parts)
