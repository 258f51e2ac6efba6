"""Launching and resuming runs. A request is fully validated before its run is queued."""

import contextlib
import itertools
import re
from pathlib import Path

from pi import Context, PiError, replace, serialize_session
from pi.utils import convert_data
from pi_subagents import entries
from pi_subagents.roles.role import Role, RoleRegistry
from pi_subagents.roles.validation import ModelChoice, find_skill_errors, find_tool_errors, resolve_role_model
from pi_subagents.runs.job import Job, Sender
from pi_subagents.runs.manager import RunManager
from pi_subagents.runs.prompt import add_attribution, build_initial_prompt, fork_messages
from pi_subagents.runs.record import RunRecord, RunRequest
from pi_subagents.runs.run import Run
from pi_subagents.settings import get_settings
from pi_subagents.tool_schema import SubagentArguments
from pi_subagents.writer_lock import acquire_writer_lock
lazy from pi_subagents.runs.worktrees import create_worktree, finalize_worktree

MAX_ACTIVE_RUNS = 1000
MAX_TASK_CHARACTERS = 1_000_000


async def launch_run(manager: RunManager, agent: str, task: str, arguments: SubagentArguments) -> Run:
    """Queue a new run of `agent` for `task`, with the options in `arguments`."""
    ctx = manager.ctx
    if len(task) > MAX_TASK_CHARACTERS:
        raise PiError(f"The task is over {MAX_TASK_CHARACTERS} characters. Put the material in a file, and name that.")
    role, choice = await _resolve_agent(ctx, agent, arguments.model)
    cwd = str(ctx.resolve(arguments.cwd or "."))
    context_mode = arguments.context or role.default_context
    record = RunRecord(
        id=_allocate_run_id(manager, role),
        request=RunRequest(role.name, ctx.mask(task), cwd, context_mode, arguments.model, arguments.worktree),
        background=bool(arguments.background),
        model=str(choice),
        cwd=cwd,
    )
    return await _enqueue_run(manager, record, role, choice, resume_prompt=None)


async def resume_run(
    manager: RunManager,
    run: Run,
    message: str | None,
    sender: Sender,
    *,
    background: bool | None = None,
    model: str | None = None,
) -> Run:
    """Queue the ended `run` again with `message`. `background` and `model` default to their previous values."""
    request = replace(run.record.request, model=model or run.record.request.model)
    role, choice = await _resolve_agent(manager.ctx, request.agent, request.model)
    previous_record = run.record
    if not previous_record.has_ended or run.id in manager.preparing_ids:
        raise PiError(f"{run.id} has not ended. Use `{'reply' if run.state == 'waiting' else 'steer'}`.")
    manager.delivery.send_notices(wake=False)  # The previous result may not have been sent yet.
    record = RunRecord(
        id=previous_record.id,
        request=request,
        background=previous_record.background if background is None else background,
        model=str(choice),
        cwd=previous_record.cwd,
        created_at=previous_record.created_at,
        worktree=previous_record.worktree,
        elapsed_seconds=previous_record.elapsed_seconds,
        usage=previous_record.usage,
        usage_before=previous_record.usage,
        changed_files=previous_record.changed_files,
        watchdog=previous_record.watchdog,
    )
    resume_prompt = add_attribution("message", message or "Go on with your task.", sender)
    return await _enqueue_run(manager, record, role, choice, resume_prompt)


async def _resolve_agent(ctx: Context, agent: str, model: str | None) -> tuple[Role, ModelChoice]:
    role = RoleRegistry(ctx).get_role(agent, model)
    if role.disabled:
        raise PiError(f"The agent {role.name} is disabled in {role.sources['disabled']}.")
    if tool_error := next(find_tool_errors(ctx, role), None):
        raise PiError(tool_error)
    choice = await resolve_role_model(ctx, role)
    await ctx.models.resolve_api_and_auth(choice.model)
    for warning in (*role.warnings, *await find_skill_errors(ctx, role)):
        ctx.warn(warning)
    use_context_files = role.inherit_project_context and ctx.session.options.context_files
    return replace(role, inherit_project_context=use_context_files), choice


def _allocate_run_id(manager: RunManager, role: Role) -> str:
    prefix = re.sub(r"\W+", "-", role.name.lower()).strip("-")[:40] or "agent"
    used_ids = {*manager.runs, *manager.preparing_ids, *manager.stored_ids}
    candidate_ids = (f"{prefix}-{number}" for number in itertools.count(1))
    return next(run_id for run_id in candidate_ids if run_id not in used_ids)


async def _enqueue_run(
    manager: RunManager, record: RunRecord, role: Role, choice: ModelChoice, resume_prompt: str | None
) -> Run:
    """Prepare the directory, lock and prompt for `record`, and queue it. `resume_prompt` is `None` for a new run."""
    ctx = manager.ctx
    request = record.request
    if len(manager.active_runs) + len(manager.preparing_ids) >= MAX_ACTIVE_RUNS:
        raise PiError(f"{MAX_ACTIVE_RUNS} runs have not ended, which is the limit. Wait for them, or stop some.")
    if record.background:
        serialize_session(ctx.session)  # Raises if another process could not load this session's plugins.
    manager.preparing_ids.add(record.id)
    async with contextlib.AsyncExitStack() as rollback:
        try:
            tags = await _collect_tags(ctx)
            await _prepare_working_directory(ctx, record, rollback)
            lock = None
            if role.can_write(ctx):
                lock = rollback.enter_context(acquire_writer_lock(ctx, Path(record.cwd), record.id))
            history = []
            prompt_parts = []
            if resume_prompt is None or not manager.get_run_directory(record.id).transcript_path.exists():
                if request.context == "fork":
                    history = fork_messages(ctx.session.messages)
                prompt_parts.append(await build_initial_prompt(ctx, role, request.task, Path(request.cwd)))
            if resume_prompt is None:
                await entries.append_entry(ctx, entries.RUN_KIND, id=record.id)
            else:
                prompt_parts.append(resume_prompt)
        finally:
            manager.preparing_ids.discard(record.id)
            manager.notify_change()
        run = manager.runs.get(record.id) or manager.add_run(record)
        prompt = "\n\n".join(prompt_parts)
        job = Job(role, choice.model, choice.thinking, prompt, history, get_settings(ctx).max_turns, tags)
        run.enqueue(record, job, lock)
        rollback.pop_all()
    return run


async def _collect_tags(ctx: Context) -> dict[str, str]:
    """Merge the results of `pi_subagent_tags`. For a duplicate key, the plugin that loaded last has precedence."""

    def validate_tags(result: object) -> dict[str, str]:
        return convert_data(result, dict[str, str], source="tags")

    tags: dict[str, str] = {}
    async for _, plugin_tags in ctx.hooks.iter_results("pi_subagent_tags", validate_tags):
        tags |= plugin_tags
    return tags


async def _prepare_working_directory(ctx: Context, record: RunRecord, rollback: contextlib.AsyncExitStack) -> None:
    """Validate the run's directory. If the run needs a worktree and has none, create one and update `record.cwd`."""
    if record.worktree and Path(record.cwd).is_dir():
        return
    directory = Path(record.request.cwd)
    if not directory.is_dir():
        raise PiError(f"{directory} is not a directory.")
    if record.request.worktree:
        record.worktree = await create_worktree(ctx, directory, record.id)
        rollback.push_async_callback(finalize_worktree, ctx, record.worktree, record.id)
        worktree_cwd = Path(record.worktree.path) / directory.resolve().relative_to(record.worktree.repository)
        worktree_cwd.mkdir(parents=True, exist_ok=True)
        record.cwd = str(worktree_cwd)
