"""The services that `Context` and `pi.utils` provide to plugins."""

import asyncio
import stat
import sys

import pytest

from pi import Ask, Deny, PiError, SessionOptions, hookimpl, tool
from pi.testing import call
from pi.utils import DirectoryLock, FileLock, build_python_command, redact_secrets
from tests.support.programs import is_running


@pytest.fixture
def open_context(pi):
    """Return an async function that opens a session and returns a plugin `Context` for it."""

    async def open_session_context(**options):
        return (await pi.open(**options)).get_context("test")

    return open_session_context


async def test_child_session_shares_gates_and_ui_and_adds_to_parent_usage(pi, open_context):
    @hookimpl
    def pi_tool_call():
        return Ask("sure?")

    pi.use(pi_tool_call)
    ctx = await open_context()
    pi.ui.answer("Refuse")
    pi.model.reply(call("write", path="a", content=""))
    async with await ctx.child(SessionOptions(agent="worker")) as child:
        await child.prompt("task")
        assert child.user_messages == []
        assert ctx.session.usage == child.usage
        assert child.usage.output == 20
    assert pi.ui.dialogs[0].startswith("[worker] Allow write?")
    assert not (pi.project / "a").exists()


async def test_child_session_starts_from_a_history_and_resumes(pi, open_context):
    ctx = await open_context()
    await pi.run("the parent's words")
    path = ctx.session_dir() / "child.jsonl"
    async with await ctx.child(SessionOptions(history=ctx.session.messages), path=path) as child:
        await child.prompt("task")
    async with await ctx.child(path=path) as child:
        await child.prompt("more")
    assert [message.text for message in pi.model.requests[-1].messages][::2] == ["the parent's words", "task", "more"]


async def test_tool_allowlist_applies_to_nested_calls(pi, open_context):
    ctx = await open_context(tools=["read", "ls"])
    assert (await ctx.call_tool("bash", command="true")).is_error
    assert not (await ctx.call_tool("ls")).is_error


async def test_gates_apply_to_nested_calls_and_read_queries(pi, open_context):
    @hookimpl
    def pi_tool_call(call):
        return Deny("private") if any(effect.path == pi.project / "private" for effect in call.effects) else None

    pi.use(pi_tool_call)
    pi.write("private", "needle")
    pi.write("public", "needle")
    ctx = await open_context()
    assert await ctx.may_read("private") is False
    assert await ctx.may_read("x/../private") is False
    assert await ctx.may_read("public") is True
    assert (await ctx.call_tool("read", path="private")).is_error
    output = (await ctx.call_tool("grep", pattern="needle")).text
    assert output == "public:1: needle\n[Matches in 1 file that may not be read are withheld.]"


async def test_activation_and_hidden_entries_survive_resume_and_fork(pi, open_context):
    @tool(name="extra", active=False)
    def run_inactive_tool() -> str:
        return "here"

    pi.use(run_inactive_tool)
    ctx = await open_context()
    assert (await pi.call("extra")).is_error
    ctx.activate("extra")
    await ctx.remember("note", {"for us alone": 1})
    await pi.restart()
    assert (await pi.call("extra")).text == "here"
    assert "for us alone" not in pi.model.sent
    fork, _ = await pi.session.fork()
    assert "extra" in fork.get_context("test").active_tools
    assert fork.get_context("test").recall("note") == [{"for us alone": 1}]


async def test_simultaneous_notices_start_one_run(pi, open_context):
    ctx = await open_context()
    ctx.send("quiet", wake=False)
    await ctx.session.wait()
    assert pi.model.requests == []

    async def send_notices():
        await asyncio.sleep(0.01)
        ctx.send("a")
        ctx.send("b")

    ctx.spawn(send_notices(), background="working")
    assert ctx.session.background == ["working"]
    await ctx.session.wait(background=True)
    assert [[message.text for message in request.messages] for request in pi.model.requests] == [["quiet", "a", "b"]]


async def test_tasks_and_process_groups_terminate_with_the_session(pi, open_context):
    ctx = await open_context()
    task = ctx.spawn(asyncio.sleep(100))
    process = await ctx.spawn_process(["sh", "-c", "sleep 100 & echo $!; wait"], stdout=asyncio.subprocess.PIPE)
    grandchild = await process.stdout.readline()
    await ctx.session.close()
    assert task.cancelled()
    assert not is_running(grandchild)


async def test_run_returns_output_and_terminates_the_process_on_timeout(pi, open_context):
    ctx = await open_context()
    assert (await ctx.run(["cat"], input=b"in")).stdout == b"in"
    with pytest.raises(TimeoutError):
        await ctx.run(["sh", "-c", "echo $$ > pid; exec sleep 100"], timeout=1)
    assert not is_running((pi.project / "pid").read_text())


async def test_python_subprocess_inherits_sys_path(pi, open_context, monkeypatch):
    module_path = pi.write("lib/worker.py", "import sys; print(sys.argv[1:])")
    monkeypatch.setattr(sys, "path", [*sys.path, str(module_path.parent)])
    ctx = await open_context()
    assert (await ctx.run(build_python_command("worker", "x"))).stdout == b"['x']\n"


async def test_complete_records_usage_and_adds_no_message(pi, open_context):
    ctx = await open_context()
    pi.model.reply("verdict")
    assert (await ctx.complete("judge", model="m2")).text == "verdict"
    assert ctx.session.messages == []
    assert ctx.session.usage.output == 10


async def test_data_directories_are_private_and_outside_the_project(pi, open_context):
    ctx = await open_context()
    for directory in (ctx.session_dir(), ctx.project_dir()):
        assert directory.is_relative_to(pi.agent_dir)
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("lock_class", [FileLock, DirectoryLock])
async def test_lock_is_exclusive(pi, lock_class):
    path = pi.project / "file"
    async with lock_class(path):
        with pytest.raises(PiError, match="Another process"), lock_class(path, timeout=0.01):
            pass
    with lock_class(path, timeout=0):
        assert not lock_class(path).try_acquire()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("key sk-ant-api03-" + "a1" * 20 + " here", "key [redacted] here"),
        ("psql postgres://me:s3cret@db/app", "psql postgres://me:[redacted]@db/app"),
        ("GITHUB_TOKEN='a b' make", "GITHUB_TOKEN='[redacted]' make"),
        ("tool --api-key abc --verbose", "tool --api-key [redacted] --verbose"),
        ('curl -H "Authorization: Bearer abc" x', 'curl -H "Authorization: Bearer [redacted]" x'),
        ("commit " + "3f" * 20 + " in sk-learn-is-a-library-for-python", None),
    ],
)
def test_redact_secrets_replaces_only_secrets(text, expected):
    assert redact_secrets(text) == (expected or text)
