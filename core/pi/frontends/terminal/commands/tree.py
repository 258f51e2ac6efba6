"""`/tree`, `/fork` and `/clone`."""

from collections.abc import Iterator

from pi.agent.navigation import Navigation
from pi.frontends import session_stats
from pi.frontends.terminal.controller import TerminalController
from pi.frontends.terminal.select_list import Option
from pi.frontends.terminal.theme import collapse_whitespace
from pi.frontends.tool_summary import summarize_tool_call
from pi.sessions.index import Node
from pi.sessions.log import SessionLog
from pi.types.messages import (
    AssistantMessage,
    BranchSummary,
    CompactionSummary,
    CustomMessage,
    Message,
    ShellMessage,
    ToolResultMessage,
    ToolUse,
    UserMessage,
)
from pi.utils.errors import PiError

_LABEL_ACTION = {"app.tree.editLabel": "label"}
_NO_SUMMARY = "No summary"
_DEFAULT_SUMMARY = "Summarise it"
_CUSTOM_SUMMARY = "Summarise it, with instructions"


async def navigate_tree(controller: TerminalController, _: str) -> None:
    """Let the user label entries and select the entry from which the conversation continues."""
    session = controller.session
    log = session.log
    ui = controller.ui
    if session.busy:
        raise PiError("The agent is working. Abort the run first.")
    branch_ids = [node.id for node in log.iter_ancestors()]
    options = list(_iter_tree_options(log, set(branch_ids)))
    if not options:
        raise PiError("The session has no messages.")
    indexes_by_id = {option.value: index for index, option in enumerate(options)}
    current_id = next((entry_id for entry_id in branch_ids if entry_id in indexes_by_id), "")
    selected_id = current_id
    while True:
        selected_index = indexes_by_id.get(selected_id, 0)
        result = await controller.view.dialogs.pick_option("Continue from", options, selected_index, _LABEL_ACTION)
        if not result:
            return
        selected_id = result.value
        if result.action not in _LABEL_ACTION:
            break
        label = await ui.input("Label (empty removes it)", log.labels.get(selected_id, ""))
        if label is not None:
            session.set_label(selected_id, label)
            options = list(_iter_tree_options(log, set(branch_ids)))
    instructions = None
    if selected_id != current_id and not session.host.settings.host.branch_summary.skip_prompt:
        title = "Add a summary of the current branch to the context?"
        summary_mode = await ui.select(title, [_NO_SUMMARY, _DEFAULT_SUMMARY, _CUSTOM_SUMMARY])
        if summary_mode == _DEFAULT_SUMMARY:
            instructions = ""
        elif summary_mode == _CUSTOM_SUMMARY:
            instructions = await ui.editor("Instructions for the summary")
        if instructions is None and summary_mode != _NO_SUMMARY:  # a dialog was cancelled
            return
    navigation = await session.navigate(selected_id, summary_instructions=instructions)
    ui.notify("Moved. The conversation is now:")
    controller.replay_messages()
    _restore_prompt(controller, navigation)


async def fork_session(controller: TerminalController, _: str) -> None:
    log = controller.session.log
    branch_ids = {node.id for node in log.iter_ancestors()}
    options = [
        Option(entry_id, collapse_whitespace(message.original_text or message.text))
        for entry_id, message in session_stats.iter_user_messages(log)
        if entry_id in branch_ids
    ]
    if not options:
        raise PiError("The current branch has no user message to fork from.")
    if result := await controller.view.dialogs.pick_option("Fork before", options, len(options) - 1):
        _restore_prompt(controller, await controller.session_controller.fork_session(result.value))
        controller.ui.notify("Forked: this is a new session.")


async def clone_session(controller: TerminalController, _: str) -> None:
    await controller.session_controller.fork_session()
    controller.ui.notify("Cloned: this is a new session.")


def _restore_prompt(controller: TerminalController, navigation: Navigation) -> None:
    if navigation.prompt:
        controller.ui.draft(navigation.prompt.original_text)


def _iter_tree_options(log: SessionLog, branch_ids: set[str]) -> Iterator[Option[str]]:
    """Yield an option for each visible message, depth first. Indentation increases only where the tree branches."""
    nodes_by_parent = session_stats.group_nodes_by_parent(log)
    labels = log.labels
    calls_by_id: dict[str, ToolUse] = {}
    summaries = {node.id: _summarize_message(session_stats.read_message(log, node), calls_by_id) for node in log.nodes}

    def find_visible_children(entry_id: str | None) -> list[Node]:
        """Return the nearest descendants of `entry_id` that have a summary."""
        children = []
        pending_nodes = nodes_by_parent.get(entry_id, [])[::-1]
        while pending_nodes:
            node = pending_nodes.pop()
            if summaries[node.id]:
                children.append(node)
            else:
                pending_nodes += nodes_by_parent.get(node.id, [])[::-1]
        return children

    def build_child_rows(entry_id: str | None, indent: str) -> list[tuple[Node, str, str]]:
        """Return each visible child, last first, with its row prefix and the indentation of its descendants."""
        children = find_visible_children(entry_id)
        if len(children) < 2:
            return [(child, indent, indent) for child in children]
        rows = [(children.pop(), f"{indent}└ ", f"{indent}  ")]
        rows += [(child, f"{indent}├ ", f"{indent}│ ") for child in reversed(children)]
        return rows

    stack = build_child_rows(None, "")
    while stack:
        node, prefix, indent = stack.pop()
        label = f"[{labels[node.id]}] " if node.id in labels else ""
        branch_marker = "• " if node.id in branch_ids else "  "
        yield Option(node.id, label + summaries[node.id], prefix=branch_marker + prefix[-30:])
        stack += build_child_rows(node.id, indent)


def _summarize_message(message: Message | None, calls_by_id: dict[str, ToolUse]) -> str:
    """Return one line for `message`, or an empty string to hide it. Its tool calls are added to `calls_by_id`."""
    match message:
        case UserMessage():
            text = f"you: {message.original_text or message.text}"
        case AssistantMessage():
            calls_by_id |= {call.id: call for call in message.calls}
            text = f"pi: {message.text}" if message.text.strip() else ""
        case ToolResultMessage():
            call = calls_by_id.get(message.tool_call_id)
            text = " ".join(summarize_tool_call(message.tool_name, call.arguments if call else {}))
        case ShellMessage():
            text = f"! {message.command}"
        case CustomMessage(display=True):
            text = f"{message.custom_type}: {message.text}"
        case CompactionSummary() | BranchSummary():
            text = f"summary: {message.summary}"
        case _:
            text = ""
    return collapse_whitespace(text[:300])
