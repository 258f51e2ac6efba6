"""The concurrency limit for runs."""

from pi_subagents.runs.run import Run


class RunQueue:
    """The active runs, grouped by state in FIFO order. Only a running one occupies a slot."""

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self.running: dict[Run, None] = {}
        self.waiting: dict[Run, None] = {}
        self.queued: dict[Run, None] = {}
        self._runs_by_state = {"running": self.running, "waiting": self.waiting, "queued": self.queued}

    def update_run(self, run: Run) -> None:
        """Move `run` to the group of its state, or remove it if it has ended."""
        for state, runs in self._runs_by_state.items():
            if run.state == state:
                runs.setdefault(run)
            else:
                runs.pop(run, None)

    def fill_slots(self) -> None:
        """Admit the oldest queued runs until no slot is free."""
        while self.queued and len(self.running) < self._slot_count:
            run = next(iter(self.queued))
            run.admit()
            self.update_run(run)

    @property
    def summary(self) -> str | None:
        """The status line text, or `None` if no run is active."""
        counts = [f"{len(runs)} {state}" for state, runs in self._runs_by_state.items() if runs]
        return f"agents: {', '.join(counts)}" if counts else None
