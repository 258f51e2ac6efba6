"""A test harness and a scripted model server for the parent, its children and the watchdog, in any process."""

import json
import re
import threading
from collections import defaultdict, deque

from pi_worktree import WriterLock

from pi import CustomMessage, Host, HostOptions, Workspace
from pi.testing import Harness, ScriptedServer, call, say

MODEL_OPTIONS = {"reasoning": True, "cost": {"input": 1, "output": 4}}
ENDLESS_SHELL_CALL = call(
    "bash", command="echo ran >> runs; seq 99999; sleep 600 & echo $! > pid.tmp; mv pid.tmp pid; wait"
)
"""Creates the file `pid` after pi has read more output than a pipe buffers, then sleeps."""


def launch_agent(agent, task="work", *, background=None, **options):
    return call("subagent", agent=agent, task=task, **options, **{"async": background})


def call_action(action, run_id=None, message=None):
    return call("subagent", action=action, id=run_id, message=message)


def ask_parent(message="Which way?"):
    return call("contact_supervisor", reason="need_decision", message=message)


def report_finding(severity, summary):
    return call("watchdog_warn", severity=severity, summary=summary, evidence="See the diff.", action="Undo it.")


def _get_message_text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def get_request_text(body):
    """Return the text of all messages in the request `body`."""
    return "\n".join(map(_get_message_text, body["messages"]))


def get_last_message_text(body):
    return _get_message_text(body["messages"][-1])


def get_tool_names(body):
    return [tool["function"]["name"] for tool in body.get("tools", ())]


class BlockingStep:
    """A script step that blocks the server's response until `release()` is called."""

    def __init__(self, reply="done"):
        self.reply = reply
        self.started = threading.Event()
        self._released = threading.Event()

    def __call__(self, body):
        self.started.set()
        self._released.wait(120)
        return self.reply

    def release(self):
        self._released.set()


class AgentScriptServer(ScriptedServer):
    """A model server with one script per agent. A child is identified by the first word of its task."""

    def __init__(self):
        super().__init__(*[self._dispatch_request] * 5000)
        self._steps_by_agent = defaultdict(deque)
        self.requests_by_agent = defaultdict(list)

    def add_steps(self, agent, *steps):
        self._steps_by_agent[agent].extend(steps)

    def _dispatch_request(self, body):
        task_match = re.search(r"<task>\n([\w-]+)", get_request_text(body))
        agent = task_match[1] if task_match else "parent"
        if "watchdog_warn" in get_tool_names(body):
            agent = f"watchdog of {agent}"
        self.requests_by_agent[agent].append(body)
        steps = self._steps_by_agent[agent]
        step = steps.popleft() if steps else "done"
        reply = step(body) if callable(step) else step
        return say(reply) if isinstance(reply, str) else reply

    def get_reviews(self, agent):
        """Return the first request of each watchdog review of `agent`."""
        return [body for body in self.requests_by_agent[f"watchdog of {agent}"] if len(body["messages"]) == 2]

    @property
    def models_config(self):
        """The contents of a `models.json` for this server."""
        models = [{"id": model_id} | MODEL_OPTIONS for model_id in ("m1", "m2", "m3")]
        return {"providers": {"scripted": self.provider() | {"models": models}}}


class SubagentHarness(Harness):
    """A `Harness` whose provider is the HTTP `server`, so that runner processes can use it too."""

    def __init__(self, root, server):
        super().__init__(root)
        self.server = server
        self.plugins = {"subagents": "subagents"}
        self.plugin_paths = []
        self.host = None
        self.write(self.agent_dir / "models.json", json.dumps(server.models_config))
        self.configure(defaultProvider="scripted", defaultModel="m1", defaultTools=["+ls"])
        self.configure(subagents={"toolActivation": "eager"})

    async def start(self):
        if self.host is None:
            paths = {"extensions": self.plugin_paths}
            options = HostOptions(plugins=self.plugins, installed=False, paths=paths, yes=self.yes, offline=True)
            self.host = await Host.start(Workspace(self.project, self.agent_dir, trust=self.trust), options, self.ui)
        return self.host

    async def close(self):
        host = self.host
        self.host = None
        if host:
            await host.close()

    def add_plugin(self, name, source):
        self.plugin_paths.append(self.write(self.home / f"{name}.py", source))

    def write_agent(self, name, front_matter="", body="Do it.", directory=None):
        path = (directory or self.agent_dir / "agents") / f"{name}.md"
        return self.write(path, format_agent_file(front_matter, body))

    async def run(self, prompt="go", *steps):
        self.server.add_steps("parent", *steps)
        return await super().run(prompt)

    async def run_turn(self, *steps, prompt="go"):
        """Submit `prompt` and reply with `steps`. Unlike `run`, do not wait for background tasks."""
        self.server.add_steps("parent", *steps)
        await (self._session or await self.open()).prompt(prompt)

    async def get_tool_result(self, step):
        """Run the parent's tool call `step`, and return the text of its result."""
        result_index = len(self.results)
        await self.run_turn(step)
        return self.results[result_index].text

    async def run_command(self, command):
        """Submit the slash command `command`, and return the last UI notice."""
        await (self._session or await self.open()).submit(command)
        return self.ui.notices[-1] if self.ui.notices else ""

    @property
    def notices(self):
        """The text of each `CustomMessage` in the parent's context."""
        return [message.text for message in self.session.messages if isinstance(message, CustomMessage)]

    def load_record(self, run_id):
        return load_record(self.agent_dir, run_id)

    @property
    def lock_holders(self):
        return [holder.name for holder in WriterLock.all_holders(self.agent_dir)]


def format_agent_file(front_matter="", body="Do it."):
    return f"---\ndescription: For tests\n{front_matter}\n---\n{body}\n"


def load_record(agent_dir, run_id):
    """Return the `run.json` of `run_id`. If the file does not exist yet, every key maps to `None`."""
    path = next(agent_dir.glob(f"sessions/*/*.data/subagents/{run_id}/run.json"), None)
    return json.loads(path.read_text()) if path else defaultdict(lambda: None)
