"""The model and thinking level that a session currently uses."""

from pi.agent.model_selection import ModelResolver
from pi.events import ThinkingLevelChanged
from pi.model.spec import THINKING_LEVELS, Model, ThinkingLevel
from pi.runtime.event_bus import EventBus
from pi.sessions.context import find_last_model
from pi.sessions.entries import ModelChange, ThinkingChange
from pi.sessions.log import SessionLog
from pi.utils.errors import PiError


class ModelState:
    """Holds the current selection, and records each change in the session log."""

    def __init__(self, resolver: ModelResolver, log: SessionLog, events: EventBus) -> None:
        self._resolver = resolver
        self._log = log
        self._events = events
        self._selection_error: PiError | None = None
        self.model: Model | None = None
        self.thinking: ThinkingLevel = "off"

    async def select_initial_model(
        self, requested_model: Model | str | None, requested_level: ThinkingLevel | None, parent: ModelState | None
    ) -> None:
        """Select the model of a session that is opening.

        If no default model is usable, the error is deferred to `require_model`, so that a terminal can still open.
        """
        if model := requested_model or (parent and parent.model):
            choice = await self._resolver.resolve_model(model)
        else:
            try:
                choice = await self._resolver.select_default_model(self._log)
            except PiError as error:
                self._selection_error = error
                return
        level = (
            requested_level
            or choice.thinking
            or (parent and parent.thinking)
            or self._get_recorded_thinking_level()
            or self._resolver.get_default_thinking_level(choice.model)
        )
        self.model = choice.model
        self.thinking = choice.model.get_nearest_thinking_level(level)
        self.record_selection()

    def require_model(self) -> Model:
        if self.model is None:
            raise self._selection_error or PiError("No model is chosen.")
        return self.model

    async def set_model(self, model: Model | str) -> None:
        choice = await self._resolver.resolve_model(model)
        level = choice.thinking or self._resolver.get_configured_thinking_level(choice.model)
        if level is None and self.model and self.model.reasoning:
            level = self.thinking
        self.model = choice.model
        await self.set_thinking(level or self._resolver.get_default_thinking_level(choice.model))

    async def set_thinking(self, level: ThinkingLevel) -> None:
        previous_level = self.thinking
        self.thinking = self.require_model().get_nearest_thinking_level(level)
        self.record_selection()
        if self.thinking != previous_level:
            await self._events.emit(ThinkingLevelChanged(self.thinking))

    def record_selection(self) -> None:
        """Append entries for the model and the thinking level if the current branch has different ones."""
        if self.model is None:
            return
        if find_last_model(self._log) != (self.model.provider, self.model.id):
            self._log.append(ModelChange(self.model.provider, self.model.id))
        if self._get_recorded_thinking_level() != self.thinking:
            self._log.append(ThinkingChange(self.thinking))

    def _get_recorded_thinking_level(self) -> ThinkingLevel | None:
        change = next(self._log.find_entries(ThinkingChange), None)
        if change is None:
            return None
        return next((level for level in THINKING_LEVELS if level == change.thinking_level), None)
