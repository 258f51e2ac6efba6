"""The implementation of the `subagents_enable` and `subagent` tools."""

from pi import Context, PiError, ToolResult
from pi_subagents.roles.role import RoleRegistry
from pi_subagents.runs.job import Stop
from pi_subagents.runs.launch import launch_run, resume_run
from pi_subagents.runs.manager import RunManager
from pi_subagents.runs.reports import format_report, format_run_table
from pi_subagents.runs.run import Run
from pi_subagents.session import get_run_manager
from pi_subagents.text import format_names
from pi_subagents.tool_schema import ENABLE_TOOL, SUBAGENT_TOOL, SubagentArguments

MAX_DESCRIPTION_CHARACTERS = 300


def enable_delegation(ctx: Context) -> str:
    """Replace the `subagents_enable` tool with `subagent`, and return the tool result."""
    ctx.activate(SUBAGENT_TOOL)
    ctx.deactivate(ENABLE_TOOL)
    get_run_manager(ctx)  # Subscribes the manager to the session's events.
    return f"The tool `{SUBAGENT_TOOL}` is now available.\n{format_agent_list(ctx)}"


def format_agent_list(ctx: Context) -> str:
    lines = []
    for role in RoleRegistry(ctx).iter_enabled_roles():
        access = "writes" if role.can_write(ctx) else "read-only"
        description = " ".join(role.description.split())[:MAX_DESCRIPTION_CHARACTERS]
        lines.append(f"- {role.name} ({access}): {description}")
    return "\n".join(["Agents:", *lines]) if lines else "Every agent is disabled."


async def execute_action(arguments: SubagentArguments, ctx: Context) -> str | ToolResult:
    """Execute one `subagent` call. Without `arguments.action`, launch a run."""
    manager = get_run_manager(ctx)
    message = arguments.message or arguments.task
    match arguments.action:
        case None if arguments.agent and arguments.task:
            run = await launch_run(manager, arguments.agent, arguments.task, arguments)
            return await _get_result(manager, run)
        case None:
            raise PiError("Give `agent` and `task` to launch, or an `action`.")
        case "list":
            return format_agent_list(ctx)
        case "status" if arguments.id:
            return _get_status(manager, manager.get_run(arguments.id))
        case "status":
            return format_run_table(manager.runs.values())
        case "wait":
            await manager.wait_until(lambda: not manager.preparing_ids)
            if arguments.id:
                runs = [manager.get_run(arguments.id)]
            else:
                runs = [
                    run for run in manager.runs.values() if not run.record.has_ended or manager.delivery.is_unread(run)
                ]
            return await manager.wait_for_runs(runs) if runs else "No run is left to wait for."
        case "stop":
            run = _select_run(manager, arguments, manager.active_runs)
            with manager.reserve_reports([run]):
                await manager.stop_runs([run], Stop("stopped", "The parent stopped it."))
                return manager.delivery.build_tool_result([run])
        case "resume":
            run = _select_run(manager, arguments, [])
            await resume_run(manager, run, message, "parent", background=arguments.background, model=arguments.model)
            return await _get_result(manager, run)
        case _ if not message:
            raise PiError(f"`{arguments.action}` needs a `message`.")
        case "steer":
            run = _select_run(manager, arguments, manager.active_runs)
            run.steer(message, "parent")
            return f"{run.id} gets it after {'your reply' if run.state == 'waiting' else 'its current tool'}."
        case "reply":
            run = _select_run(manager, arguments, [run for run in manager.active_runs if run.state == "waiting"])
            question_id = run.report_id
            run.reply(message, "parent")
            if run.record.background:  # The child must have its writer lock back before the parent's next call.
                await manager.wait_until(lambda: run.state == "queued" or run.record.report_id != question_id)
            return await _get_result(manager, run)


async def _get_result(manager: RunManager, run: Run) -> ToolResult:
    """Return the tool result for `run`: at once for a background run, and otherwise after waiting for it."""
    if run.record.background:
        return manager.delivery.build_tool_result([run])
    return await manager.wait_for_runs([run])


def _select_run(manager: RunManager, arguments: SubagentArguments, candidates: list[Run]) -> Run:
    """Return the run that `arguments.id` names or, without an id, the only one of `candidates`."""
    if arguments.id:
        return manager.get_run(arguments.id)
    if len(candidates) == 1:
        return candidates[0]
    run_ids = format_names([run.id for run in candidates or manager.runs.values()]) or "nothing has run yet"
    raise PiError(f"`{arguments.action}` needs an `id`: {run_ids}.")


def _get_status(manager: RunManager, run: Run) -> str | ToolResult:
    if run.is_busy:
        return f"{format_run_table([run])}\nTranscript: {run.directory.transcript_path}"
    if manager.delivery.is_unread(run):
        return manager.delivery.build_tool_result([run])
    return format_report(run)
