"""Building the next request without sending it, and attributing each part to its plugin."""

from typing import NamedTuple

from pi.agent.request_builder import RequestBuilder
from pi.model.history import SystemState
from pi.model.request import Request
from pi.model.spec import Model
from pi.sessions.transcript import Transcript
from pi.tools.registry import ToolRegistry
from pi.types.messages import AssistantMessage, Message
from pi.types.plugins import PluginItem


class Preview(NamedTuple):
    """The next request of a session, with the plugin that contributed each part."""

    request: Request
    """The request after all hooks."""
    sections: dict[str, PluginItem[str]]
    """The sections of the system prompt by name, each with the plugin that changed it last."""
    tool_owners: dict[str, str]
    """The plugin of each active tool, by tool name."""
    messages: list[Message]
    """The history before its conversion to wire messages. A plugin's messages name their `sender`."""
    added: list[PluginItem[Message]]
    """Those of `messages` that a `pi_context` hook added or changed for this request."""
    measured: AssistantMessage | None
    """The last reply whose reported usage is still valid for this prompt, these tools and this history."""
    rewrites: list[PluginItem[tuple[Request, Request]]]
    """The request before and after each `pi_request` hook that changed it."""


async def build_preview(
    builder: RequestBuilder, transcript: Transcript, tools: ToolRegistry, model: Model, notices: list[Message]
) -> Preview:
    """Build the request that would follow `transcript` and the queued `notices`. Nothing is stored."""
    section_owners: dict[str, str] = {}
    added_messages: list[PluginItem[Message]] = []
    rewrites: list[PluginItem[tuple[Request, Request]]] = []

    def record_sections(plugin: str, old: dict[str, str], new: dict[str, str]) -> None:
        section_owners.update({name: plugin for name in new if new[name] != old.get(name)})

    def record_messages(plugin: str, old: list[Message], new: list[Message]) -> None:
        old_ids = set(map(id, old))
        added_messages.extend(PluginItem(plugin, message) for message in new if id(message) not in old_ids)

    def record_rewrite(plugin: str, old: Request, new: Request) -> None:
        if new is not old:
            rewrites.append(PluginItem(plugin, (old, new)))

    system = SystemState(transcript.messages)
    patch = await builder.build_system_patch(record_sections)
    if patch:
        system.apply_message(patch)
    messages = await builder.apply_context_hooks([*transcript.messages, *notices], record_messages)
    message_ids = set(map(id, messages))
    measured = transcript.measured_reply
    if patch or (measured and (measured.provider, measured.model) != (model.provider, model.id)):
        measured = None
    return Preview(
        request=await builder.build_request(system, messages, record_rewrite),
        sections={name: PluginItem(section_owners.get(name, ""), text) for name, text in system.sections.items()},
        tool_owners={name: tools.registered[name].plugin for name in tools.active},
        messages=messages,
        added=[added for added in added_messages if id(added.item) in message_ids],
        measured=measured,
        rewrites=rewrites,
    )
