"""The public API for plugins and for programs that embed pi. Each name is imported on first use.

Helper functions are in `pi.utils`, `pi.model`, `pi.sessions` and `pi.search`, and events are in `pi.events`.
"""

lazy from msgspec.structs import replace

from pi.utils.version import __version__
lazy from pi.agent.navigation import Navigation, NavigationRefused
lazy from pi.agent.preview import Preview
lazy from pi.agent.prompts import Disposition
lazy from pi.agent.run_settings import RunSettings
lazy from pi.agent.summaries import Summary, SummaryJob
lazy from pi.config.resources import DirectoryExpander, Resource, is_builtin_disabled
lazy from pi.config.schema import (
    BranchSummarySettings,
    CompactionSettings,
    HostSettings,
    ImageSettings,
    NonNegativeInt,
    Options,
    ProviderRetrySettings,
    QueueMode,
    RetrySettings,
    TokenBudgets,
)
lazy from pi.config.settings import Layer, Scope, Settings
lazy from pi.config.toml_writer import write_setting
lazy from pi.config.trust import get_shared_directories
lazy from pi.config.workspace import ConfigDirectory, Workspace
lazy from pi.hooks.dispatcher import ChainObserver, Hooks
lazy from pi.hooks.markers import hookimpl, hookspec
lazy from pi.host.commands import Command
lazy from pi.host.context import Context
lazy from pi.host.factory import open_session
lazy from pi.host.host import Host
lazy from pi.host.options import HostOptions, SessionOptions
lazy from pi.host.plugin_info import PluginInfo
lazy from pi.host.serialization import restore_session, serialize_session
lazy from pi.host.session import Session
lazy from pi.host.stdio_process import StdioProcess
lazy from pi.model.auth import Auth
lazy from pi.model.client import Models
lazy from pi.model.errors import ModelError
lazy from pi.model.history import SystemState
lazy from pi.model.http import Http
lazy from pi.model.login_store import Login, LoginFile
lazy from pi.model.oauth import BrowserLogin, Grant, request_tokens
lazy from pi.model.parts import CallPart, Finish, Part, TextPart, ThinkingPart
lazy from pi.model.provider import Provider, Service
lazy from pi.model.request import Api, Request
lazy from pi.model.response_builder import Reply, ReplyEvent
lazy from pi.model.spec import THINKING_LEVELS, Model, Prices, ThinkingLevel
lazy from pi.runtime.event_bus import Listener
lazy from pi.runtime.masking import MASK, SecretScanner
lazy from pi.search.files import glob_matcher
lazy from pi.sessions.entries import CustomEntry, MessageEntry, UsageEntry
lazy from pi.sessions.log import SessionLog
lazy from pi.sessions.store import SessionStore
lazy from pi.tools.definition import Tool, ToolOptions, Traits, tool
lazy from pi.tools.output import Limit
lazy from pi.tools.shell import OnOutput, Shell, ShellResult
lazy from pi.types.declarations import Flag, Input, Renderer
lazy from pi.types.messages import (
    AssistantMessage,
    BaseMessage,
    BranchSummary,
    CompactionSummary,
    Content,
    Cost,
    CustomMessage,
    Image,
    Message,
    Origin,
    Record,
    ReplyBlock,
    ShellMessage,
    StopReason,
    SystemMessage,
    Text,
    Thinking,
    ToolResultMessage,
    ToolSchema,
    ToolUse,
    Usage,
    UserMessage,
    WireMessage,
)
lazy from pi.types.plugins import PluginError, PluginItem
lazy from pi.types.tool_calls import Args, Effect, EffectKind, ToolCall, ToolResult
lazy from pi.types.ui import UI, ChildUI, Level
lazy from pi.types.verdicts import Allow, Approval, Ask, Deny, Question, Verdict
lazy from pi.utils.errors import PiError
lazy from pi.utils.files import read_text

__all__ = [
    "MASK",
    "THINKING_LEVELS",
    "UI",
    "Allow",
    "Api",
    "Approval",
    "Args",
    "Ask",
    "AssistantMessage",
    "Auth",
    "BaseMessage",
    "BranchSummary",
    "BranchSummarySettings",
    "BrowserLogin",
    "CallPart",
    "ChainObserver",
    "ChildUI",
    "Command",
    "CompactionSettings",
    "CompactionSummary",
    "ConfigDirectory",
    "Content",
    "Context",
    "Cost",
    "CustomEntry",
    "CustomMessage",
    "Deny",
    "DirectoryExpander",
    "Disposition",
    "Effect",
    "EffectKind",
    "Finish",
    "Flag",
    "Grant",
    "Hooks",
    "Host",
    "HostOptions",
    "HostSettings",
    "Http",
    "Image",
    "ImageSettings",
    "Input",
    "Layer",
    "Level",
    "Limit",
    "Listener",
    "Login",
    "LoginFile",
    "Message",
    "MessageEntry",
    "Model",
    "ModelError",
    "Models",
    "Navigation",
    "NavigationRefused",
    "NonNegativeInt",
    "OnOutput",
    "Options",
    "Origin",
    "Part",
    "PiError",
    "PluginError",
    "PluginInfo",
    "PluginItem",
    "Preview",
    "Prices",
    "Provider",
    "ProviderRetrySettings",
    "Question",
    "QueueMode",
    "Record",
    "Renderer",
    "Reply",
    "ReplyBlock",
    "ReplyEvent",
    "Request",
    "Resource",
    "RetrySettings",
    "RunSettings",
    "Scope",
    "SecretScanner",
    "Service",
    "Session",
    "SessionLog",
    "SessionOptions",
    "SessionStore",
    "Settings",
    "Shell",
    "ShellMessage",
    "ShellResult",
    "StdioProcess",
    "StopReason",
    "Summary",
    "SummaryJob",
    "SystemMessage",
    "SystemState",
    "Text",
    "TextPart",
    "Thinking",
    "ThinkingLevel",
    "ThinkingPart",
    "TokenBudgets",
    "Tool",
    "ToolCall",
    "ToolOptions",
    "ToolResult",
    "ToolResultMessage",
    "ToolSchema",
    "ToolUse",
    "Traits",
    "Usage",
    "UsageEntry",
    "UserMessage",
    "Verdict",
    "WireMessage",
    "Workspace",
    "__version__",
    "get_shared_directories",
    "glob_matcher",
    "hookimpl",
    "hookspec",
    "is_builtin_disabled",
    "open_session",
    "read_text",
    "replace",
    "request_tokens",
    "restore_session",
    "serialize_session",
    "tool",
    "write_setting",
]
