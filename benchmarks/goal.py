"""The host's time for each of 500 continuations, and whether each request has the previous one as its prefix."""

import itertools
import json
import statistics

from benchmarks.common import FLAGS, MODEL_LIMITS, create_temporary_cli
from pi.testing import call, say

CONTINUATION_COUNT = 500
COMPACTION_RUN = 450
SAMPLE_SIZE = 100


def generate_replies():
    """Yield a `read` call and a final reply for each run. Run `COMPACTION_RUN` reports a full context window."""
    for run_index in range(CONTINUATION_COUNT + 1):
        yield call("read", path="lines.txt", offset=run_index + 1, limit=1)
        yield say("More to do.", input_tokens=MODEL_LIMITS["contextWindow"] if run_index == COMPACTION_RUN else None)
        if run_index == COMPACTION_RUN:
            yield say("A summary.")


def has_stable_prefix(previous_body, next_body):
    """Return whether `next_body` starts with `previous_body`, ignoring the fields after the messages."""
    return next_body.startswith(previous_body[: previous_body.rindex(b'],"max_')])


def main():
    with create_temporary_cli() as cli:
        cli.write(cli.agent_dir / "plugins.toml", "[plugins]\ngoal = true\npermissions = false\nrewind = false\n")
        cli.write("lines.txt", "line\n" * 1000)
        cli.configure(goal={"maxAutonomousRuns": CONTINUATION_COUNT + 1})
        server = cli.serve_model(*generate_replies(), **MODEL_LIMITS)
        error_output = cli.expect_failure(*FLAGS, "-p", "/goal-direct Read every line")
        if "paused (limit)" not in error_output:
            raise SystemExit(error_output)
        bytes_per_run = cli.session_files[0].stat().st_size / CONTINUATION_COUNT

    # The interval from a run's last request to the next run's first: reply, limit checks, writes and prompt.
    durations_ms = [
        (server.request_times[index + 1] - server.request_times[index]) * 1e3
        for index in range(1, 2 * COMPACTION_RUN, 2)
    ]
    first_median = statistics.median(durations_ms[:SAMPLE_SIZE])
    last_median = statistics.median(durations_ms[-SAMPLE_SIZE:])
    print(
        f"ms per continuation: first {SAMPLE_SIZE} {first_median:.2f}, "
        f"last {SAMPLE_SIZE} before the compaction {last_median:.2f}"
    )
    print(f"ratio of the two: {last_median / first_median:.2f}   target < 1.25")

    bodies = [body for body in server.bodies if "tools" in json.loads(body)]
    prefix_break_runs = [
        index // 2 for index, pair in enumerate(itertools.pairwise(bodies)) if not has_stable_prefix(*pair)
    ]
    print(
        f"of {len(bodies)} requests, the prefix broke after runs {prefix_break_runs}   "
        f"target [{COMPACTION_RUN}], the compaction"
    )
    print(f"session growth: {bytes_per_run:.0f} B for each run")


if __name__ == "__main__":
    main()
