"""The state machine that continues a goal across runs, and pauses it on limits, errors and aborts."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from pi import AssistantMessage, Context, ModelError, PiError
from pi.events import (
    AgentEnd,
    AgentSettled,
    AgentStart,
    CompactionEnd,
    CompactionStart,
    Event,
    MessageEnd,
    SessionFork,
    SessionTree,
    TurnEnd,
    TurnStart,
)
from pi_goal import display, prompts
from pi_goal.budget import Budget
from pi_goal.progress import ProgressTracker
from pi_goal.record import Goal, PauseReason
from pi_goal.session_state import GoalSessionState
from pi_goal.usage import Charge, UsageCounter

RETRY_DELAYS_SECONDS = (10, 60, 300)
MAX_WAIT_SECONDS = 3600
MAX_IDLE_TURNS = 50
_WAIT_TASK_LABEL = "a goal is waiting"


class GoalController:
    """Runs the goal of one top-level session. Get it from `get_controller`."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.state = GoalSessionState(ctx)
        self.progress: ProgressTracker | None = None
        self.command_token = object()
        """Replaced by each start or pause command, which invalidates any start that is still pending."""
        self.resume_after_tweak = False
        self._usage_counter = UsageCounter(ctx, self.handle_usage)
        self._residual_budget: Budget | None = None
        """The budget of the goal that last paused. It applies until the next prompt, as notices still start runs."""
        self._is_run_active = False
        """Unlike `session.busy`, this is false during a command such as `/compact`."""
        self._has_run_replied = False
        self._wait_task: asyncio.Task[None] | None = None
        self.state.restore_from_log()
        ctx.session.subscribe(self._handle_event)

    @property
    def goal(self) -> Goal | None:
        """The goal that is running in this session, or `None`."""
        return self.state.running_goal

    def get_charged_goal_id(self) -> str | None:
        """Return the id of the goal that the current work is charged to. A command typed while idle has none."""
        if self.goal:
            return self.goal.id
        if self._residual_budget and self._is_run_active:
            return self._residual_budget.goal_id
        return None

    def release_residual_budget(self) -> None:
        """Stop charging this session to a goal that is no longer running."""
        self._residual_budget = None

    # State changes

    def start_tracking(self, progress: ProgressTracker) -> None:
        """Start counting runs, usage and `progress` for a goal that has just started."""
        self.progress = progress
        self._has_run_replied = False
        self._usage_counter.take_charge()  # Earlier usage is not charged to this goal.
        self.release_residual_budget()

    def save_goal(self, goal: Goal) -> None:
        """Save `goal` with the usage since the previous save. If that raises `PiError`, the run is aborted."""
        charge = self._usage_counter.take_charge()
        if goal.state != "waiting":
            self._cancel_wait()
        try:
            self.state.save_goal(goal.with_usage(tokens=charge.tokens, cost=charge.cost))
        except PiError:
            self._cancel_wait()
            self.ctx.abort(gently=True)
            raise
        if goal.state == "paused" and not self._has_queued_prompt():
            self._residual_budget = Budget(self.state.store, goal)

    def _has_queued_prompt(self) -> bool:
        queues = self.ctx.session.queued
        return bool(queues.steering or queues.follow_up)

    def pause_goal(self, reason: PauseReason, detail: str = "") -> None:
        """Pause the running goal, if any, and notify the user. The current run is not aborted."""
        if self.goal:
            paused_goal = self.goal.with_pause(reason, detail)
            self.save_goal(paused_goal)
            if self.ctx.ui.available:  # Print mode prints the reason at exit.
                self.ctx.ui.notify(f"{display.describe_state(paused_goal)} /goal-resume continues it.", "warning")

    def pause_by_user(self, detail: str = "") -> None:
        """Pause with the reason `user`. The run stops after its current tool call, or at once during an audit."""
        self._cancel_pending_start()
        if goal := self.goal:
            self.ctx.abort(gently=goal.state != "auditing")
            self.save_goal(goal.with_pause("user", detail))

    def pause_for_restart(self, detail: str) -> None:
        """Pause with the reason `restart`, because the session was closed, forked or navigated."""
        self._cancel_pending_start()
        with self._report_errors():
            if self.goal:
                self.save_goal(self.goal.with_pause("restart", detail))
        self.release_residual_budget()

    def pause_after_abort(self, reason: PauseReason, detail: str) -> None:
        """Pause with `reason`, unless the session is closing, in which case `pause_for_restart` follows."""
        self.resume_after_tweak = False
        with self._report_errors():
            if not self.ctx.session.is_closing:
                self.pause_goal(reason, detail)

    def _cancel_pending_start(self) -> None:
        self.command_token = object()
        self.resume_after_tweak = False

    @contextlib.contextmanager
    def _report_errors(self) -> Iterator[None]:
        """Show a failed write as a notification, in code that has no caller to raise it to."""
        try:
            yield
        except PiError as error:
            self.ctx.ui.notify(f"{error} The goal is paused.", "error")

    # Continuations and waits

    def get_continuation(self) -> str | None:
        """Return the prompt for the next run of an active goal, or `None` if the goal pauses or must wait."""
        goal = self.goal
        if goal is None or goal.state != "active":
            return None
        session = self.ctx.session
        with self._report_errors():
            if session.failure:
                self._handle_model_error(goal, session.failure)
            elif labels := self._get_background_labels():
                self._start_wait(goal, f"For {', '.join(labels)}.", partial(session.wait, background=True))
            else:
                return prompts.CONTINUE_PROMPT
        return None

    def _handle_model_error(self, goal: Goal, error: ModelError) -> None:
        error_count = goal.counters.errors
        cause = self.ctx.mask(str(error))
        retry_after = error.retry_after or 0
        if error.kind != "transient" or error_count >= len(RETRY_DELAYS_SECONDS) or retry_after > MAX_WAIT_SECONDS:
            self.pause_goal("error", cause)
        else:
            delay = max(RETRY_DELAYS_SECONDS[error_count], retry_after)
            self.start_timed_wait(goal.with_counters(errors=error_count + 1), delay, cause)

    def start_timed_wait(self, goal: Goal, seconds: float, cause: str) -> None:
        self._start_wait(goal, f"For {seconds:g} s: {cause}", partial(asyncio.sleep, seconds))

    def _start_wait(self, goal: Goal, detail: str, wait: Callable[[], Awaitable[None]]) -> None:
        """Save `goal` as `waiting`, and continue it after `wait()`.

        Any run that starts in the meantime cancels the wait, so the agent is never continued twice.
        """
        session = self.ctx.session

        async def wait_and_continue() -> None:
            await wait()
            while session.busy:
                await session.wait()
            self._wait_task = None
            with self._report_errors():
                if session.aborted:  # A notice cannot start a run after an abort.
                    self.pause_goal("user")
                elif self.goal:
                    self.save_goal(self.goal.with_state("active"))
                    self.ctx.send(prompts.WAIT_ENDED_PROMPT, kind="continuation")

        def handle_task_done(task: asyncio.Task[None]) -> None:
            if task is self._wait_task:  # Completion and `_cancel_wait` both reset it, so this is an abort.
                self.pause_after_abort("user", "")

        self._cancel_wait()
        self.save_goal(goal.with_state("waiting", detail))
        self._wait_task = self.ctx.spawn(
            wait_and_continue(), background=_WAIT_TASK_LABEL, holds_exit=False, abortable=True
        )
        self._wait_task.add_done_callback(handle_task_done)

    def _cancel_wait(self) -> None:
        if self._wait_task:
            self._wait_task.cancel()
            self._wait_task = None

    def _get_background_labels(self) -> list[str]:
        return [label for label in self.ctx.session.background if label != _WAIT_TASK_LABEL]

    # Session events

    def _handle_event(self, event: Event) -> Awaitable[None] | None:
        match event:
            case AgentStart() | CompactionStart(reason="threshold"):
                self._is_run_active = True
            case AgentSettled():
                self._is_run_active = False
        with self._report_errors():
            match event:
                case MessageEnd(message=AssistantMessage() as reply):
                    self._handle_reply(reply)
                case AgentStart():
                    if self.goal and self.goal.state == "waiting":
                        self.save_goal(self.goal.with_state("active"))
                    self._check_budget()
                case TurnStart() | CompactionStart(reason="threshold"):
                    self._check_budget()
                case TurnEnd():
                    return self._handle_turn_end(event)
                case AgentEnd(will_retry=False):
                    return self._handle_run_end()
                case AgentSettled(aborted=True):
                    self.pause_after_abort("user", "")
                case AgentSettled() if self.goal and self.goal.state != "waiting" and not self.ctx.session.busy:
                    self.pause_goal("error", "The session came to rest without a continuation.")
                case CompactionEnd(result=result) if result:
                    self._resend_instructions()
                    self._check_budget()
                case SessionFork():
                    self.pause_for_restart("The session was forked.")
                case SessionTree():
                    self.pause_for_restart("The conversation moved to another point.")
                    self.state.restore_from_log()
        return None

    def add_child_charge(self, charge: Charge) -> None:
        """Add `charge`, the usage of a child in this process, to the running goal."""
        if self.goal and charge != Charge():
            with self._report_errors():
                self.save_goal(self.goal.with_usage(tokens=charge.tokens, cost=charge.cost))

    def handle_usage(self) -> None:
        """Record the usage of a child or a one-shot call. An idle session is paused only when its next run starts."""
        with self._report_errors():
            if self.ctx.session.busy:
                self._check_budget()
            elif self.goal:
                self._save_usage(self.goal)
            else:
                self._check_residual_budget()

    def _handle_reply(self, reply: AssistantMessage) -> None:
        """Count a run of any origin at its first successful reply. `_handle_model_error` counts runs without one."""
        if self.goal and not reply.failed and not self._has_run_replied:
            self._has_run_replied = True
            self.save_goal(self.goal.with_usage(runs=1).with_counters(errors=0))
        self._check_budget()

    def _check_budget(self) -> None:
        if self.goal:
            self._save_usage(self.goal)
        else:
            self._check_residual_budget()
        goal = self.goal
        if goal and goal.is_over_budget:
            self._stop_and_pause("limit", f"It has used its {goal.settings.token_budget:,} tokens (goal.tokenBudget).")

    def _check_residual_budget(self) -> None:
        """Charge the usage within a run to the paused goal. The usage of the user's commands is not charged."""
        charge = self._usage_counter.take_charge()
        if self._residual_budget and self._is_run_active:
            self._residual_budget.add_charge(charge)
            if self._residual_budget.get_stop_reason():
                self.ctx.abort(gently=True)
        self.state.save_logged_usage()

    def _save_usage(self, goal: Goal) -> None:
        """Write the running `goal` only if this session or the usage log has new usage."""
        charge = self._usage_counter.take_charge()
        if charge != Charge() or self._has_logged_usage(goal):
            self.save_goal(goal.with_usage(tokens=charge.tokens, cost=charge.cost))

    def _has_logged_usage(self, goal: Goal) -> bool:
        """Return whether `goal` is out of date. A read error counts, so that `save_goal` pauses and reports it."""
        try:
            return self.state.store.add_logged_usage(goal) != goal
        except PiError:
            return True

    async def _handle_turn_end(self, turn: TurnEnd) -> None:
        """Pause after `MAX_IDLE_TURNS` turns without progress, because a looping model may never end its run."""
        if not (self.goal and self.progress):
            return
        self.progress.record_turn(turn, self.goal)
        if self.progress.idle_turn_count >= MAX_IDLE_TURNS and not await self.progress.detect_file_changes(self.goal):
            with self._report_errors():
                self._stop_and_pause("stalled", f"{MAX_IDLE_TURNS} replies in a row made no progress.")

    async def _handle_run_end(self) -> None:
        has_replied = self._has_run_replied
        self._has_run_replied = False
        if not (self.goal and self.progress and has_replied) or self.ctx.session.aborted:
            return
        has_progress = await self.progress.end_run(self.goal)
        goal = self.goal
        if not goal:
            return
        idle_runs = goal.counters.idle_runs
        if has_progress:
            idle_runs = 0
        elif goal.state != "waiting" and not self._get_background_labels():
            idle_runs += 1
        with self._report_errors():
            if idle_runs != goal.counters.idle_runs:
                self.save_goal(goal.with_counters(idle_runs=idle_runs))
            if idle_runs >= goal.settings.no_progress_runs:
                self._stop_and_pause("stalled", f"{idle_runs} runs in a row made no progress (goal.noProgressRuns).")
            elif goal.counters.runs >= goal.settings.max_autonomous_runs:
                self._stop_and_pause("limit", f"It has used its {goal.counters.runs} runs (goal.maxAutonomousRuns).")

    def _stop_and_pause(self, reason: PauseReason, detail: str) -> None:
        """Pause, and prevent notices and other plugins from continuing the run. A queued prompt is still processed."""
        if self._has_queued_prompt():
            self.ctx.end_run()
        else:
            self.ctx.abort(gently=True)
        self.pause_goal(reason, detail)

    def _resend_instructions(self) -> None:
        """Resend the draft or goal after a compaction, because a summary may alter the text that the user approved."""
        if draft := self.state.draft:
            self.ctx.send(prompts.format_draft_instructions(draft, self.state.goal), wake=False, display=False)
        elif self.goal:
            self.ctx.send(prompts.format_goal(self.goal), wake=False, display=False)
