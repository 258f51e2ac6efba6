"""Runs 100 concurrent sessions in one process through the Python API, and checks that they are isolated."""

import asyncio
import resource
import time

from benchmarks.common import MODEL_LIMITS, create_temporary_cli
from pi import Host, Workspace
from pi.testing import call, say
from tests.support.programs import commit_all

SESSION_COUNT = 100


def create_reply(request):
    """Return a call that writes the file named in the prompt, or after that call, the name as text."""
    content = next(message["content"] for message in request["messages"] if message["role"] == "user")
    name = content if isinstance(content, str) else content[0]["text"]
    if request["messages"][-1]["role"] == "tool":
        return say(name)
    return call("write", path=name, content=name)


async def run_sessions(cli):
    """Run the sessions, and return the number of replies, logs and files with another session's data."""
    async with await Host.start(Workspace(cli.project, cli.agent_dir)) as host:
        sessions = {f"s{index}x": await host.open() for index in range(SESSION_COUNT)}
        replies = await asyncio.gather(*(session.prompt(name) for name, session in sessions.items()))
        error_count = sum(reply.text != name for reply, name in zip(replies, sessions, strict=True))
        for name, session in sessions.items():
            log_text = session.path.read_text()
            logged_names = [other_name for other_name in sessions if f'"text":"{other_name}"' in log_text]
            if logged_names != [name]:
                error_count += 1
            if (cli.project / name).read_text() != name:
                error_count += 1
        return error_count


if __name__ == "__main__":
    with create_temporary_cli() as cli:
        commit_all(cli.project)
        cli.serve_model(*[create_reply] * (2 * SESSION_COUNT), **MODEL_LIMITS)
        start_time = time.perf_counter()
        error_count = asyncio.run(run_sessions(cli))
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        seconds = time.perf_counter() - start_time
        print(f"{SESSION_COUNT} sessions: {seconds:.2f} s, {peak_megabytes:.0f} MB, {error_count} cases of cross-talk")
