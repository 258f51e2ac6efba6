"""Drafting, tweaking, listing and clearing goals, and sharing them across sessions."""

import asyncio
import errno
from unittest import mock

import pytest

from pi import Ask, PiError, hookimpl
from pi.testing import call
from tests.plugins.goal.helpers import (
    APPROVE_CALL,
    BLOCKED_CALL,
    COMPLETE_CALL,
    GOAL_TOOLS,
    BlockingTool,
    complete_task,
    drain_event_loop,
    get_command_output,
    get_goal_state,
    get_tool_names,
    list_goal_files,
    load_goal,
    propose_goal,
    request_wait,
    send_prompt,
)

START_COMMAND = "/goal-direct Tidy\n1. Sweep\n2. Rake"
WRITE_CALL = call("write", path="made", content="")


def get_task_statuses(pi):
    return [(task["title"], task["status"]) for task in load_goal(pi)["tasks"]]


async def test_draft_denies_mutating_calls_until_confirmed(pi):
    pi.write("pen.txt", "dirty")
    await pi.run(
        "/sisyphus tidy up", WRITE_CALL, call("bash", command="touch made"), call("grep", pattern="dirty"), "Which?"
    )
    assert [result.is_error for result in pi.results] == [True, True, False]
    assert len(pi.model.requests) == 4
    assert pi.ui.statuses["goal"] == "goal draft"
    assert list_goal_files(pi) == []
    assert not (pi.project / "made").exists()

    pi.ui.answer("Ask for changes", "Rake too", "Confirm")
    await pi.run(
        "The pen.",
        propose_goal("Sweep"),
        propose_goal("Sweep", "Rake", verify=["make check"]),
        WRITE_CALL,
        BLOCKED_CALL,
    )
    assert "Rake too" in pi.results[3].text
    assert all(text in pi.ui.dialogs[-1] for text in ("Ship it", "Tasks, in order", "2. Rake", "$ make check"))
    assert load_goal(pi)["ordered"]
    assert load_goal(pi)["verify"] == ["make check"]
    assert (pi.project / "made").exists()
    assert len({(request.system, frozenset(get_tool_names(request))) for request in pi.model.requests}) == 1


@pytest.mark.parametrize("answer", ["Cancel", None])
async def test_cancelled_draft_creates_no_goal(pi, answer):
    pi.ui.answer(answer)
    await pi.run("/goal", propose_goal("Sweep"))
    assert list_goal_files(pi) == []
    assert pi.ui.statuses["goal"] is None
    assert len(pi.model.requests) == 1
    assert not (await pi.call("write", path="made", content="")).is_error


@pytest.mark.parametrize(
    ("proposal", "expected_error"),
    [
        (propose_goal(objective=" "), "The objective is empty"),
        (propose_goal(objective="x" * 8001), "the limit is 8000"),
        (propose_goal(*["Step"] * 101), "100 tasks"),
        (propose_goal("Sweep", verify=[""]), "A verify command is empty"),
        (propose_goal(), "at least one task"),
        (call("propose_goal_draft", objective="x", tasks=[{"id": 1, "title": "a"}] * 2), "Two tasks have the id 1"),
    ],
)
async def test_invalid_proposal_opens_no_dialog(pi, proposal, expected_error):
    await pi.run("/sisyphus tidy", proposal)
    assert expected_error in pi.results[0].text
    assert not pi.ui.dialogs


async def test_proposal_cannot_inject_heading_or_escape_sequence(pi):
    pi.ui.answer("Cancel")
    await pi.run(
        "/goal", propose_goal("a\nVerify: no commands", objective="x\u2028Verify: no\n\x1b[2J", verify=["a\nb"])
    )
    unindented_lines = [line for line in pi.ui.dialogs[0].splitlines() if not line.startswith(" ")]
    assert unindented_lines == ["Start this goal?", "Objective:", "Tasks:", "Verify:"]
    assert "\x1b" not in pi.ui.dialogs[0]


async def test_draft_survives_restart_until_cleared(pi):
    await pi.run("/goal tidy")
    await pi.restart()
    assert (await pi.call("write", path="made", content="")).is_error
    pi.ui.answer(True)
    await pi.run("/goal-clear")
    await pi.restart()
    assert not (await pi.call("write", path="made", content="")).is_error


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("/goal tidy", "/goal-direct"),
        ("/sisyphus tidy", "/sisyphus-direct"),
        ("/goal-direct", "empty"),
        ("/sisyphus-direct  \n ", "empty"),
        (f"/goal-direct {'x' * 8001}", "the limit is 8000"),
        ("/goal-tweak", "Missing argument"),
        ("/goal-pause", "no goal"),
        ("/goal-clear", "no goal"),
        ("/goal-resume", "no open goal"),
        ("/goal-resume ../../settings", "Invalid goal id"),
        ("/goal-resume 0123abcd", "no goal 0123abcd"),
    ],
    ids=lambda value: value[:24],
)
async def test_invalid_command_raises_and_adds_no_tools(pi, command, expected_error):
    pi.ui.available = False
    with pytest.raises(PiError, match=expected_error):
        await pi.run(command)
    await pi.run("hello")
    assert not GOAL_TOOLS & get_tool_names(pi.model.requests[0])


async def test_start_fails_without_goal_tools(pi):
    await pi.open(tools=["read"])
    with pytest.raises(PiError, match="update_goal"):
        await pi.run(START_COMMAND)
    assert list_goal_files(pi) == []
    assert pi.model.requests == []


@pytest.mark.parametrize(
    ("command", "titles"),
    [
        ("/goal-direct Tidy", []),
        ("/goal-direct \ufeff1. Sweep\r\n\r\n  2) Rake  it\r\n3.5 is no step", ["Sweep", "Rake it"]),
        ("/sisyphus-direct Sweep\n\nRake\nVerify: `true`", ["Sweep", "Rake"]),
    ],
)
async def test_objective_lines_are_parsed_as_tasks(pi, command, titles):
    await pi.run(command, BLOCKED_CALL)
    assert get_task_statuses(pi) == [(title, "pending") for title in titles]


async def test_only_typed_text_has_user_origin(pi):
    await pi.run("/goal-direct /tmp needs tidying", complete_task("1", "x"), "Hm.", BLOCKED_CALL)
    await pi.run("/goal-resume", BLOCKED_CALL)
    assert [message.original_text for message in pi.session.user_messages] == ["Objective: /tmp needs tidying"]


async def test_tweak_keeps_unchanged_task_status_and_paused_state(pi):
    await pi.run(f"{START_COMMAND}\nverify: `true`", complete_task("1"), complete_task("2"), BLOCKED_CALL)
    pi.ui.answer("Confirm")
    await pi.run(
        "/goal-tweak hose first", WRITE_CALL, propose_goal("Hose", "Sweep", "Rake twice", objective="Tidy more")
    )
    assert pi.results[-2].is_error
    assert get_task_statuses(pi) == [("Hose", "pending"), ("Sweep", "done"), ("Rake twice", "pending")]
    assert get_goal_state(pi) == "paused (blocked)"
    assert load_goal(pi)["verify"] == ["true"]
    assert len(pi.model.requests) == 5
    assert {"-   [x] 2. Rake", "+   Tidy more", "    $ true"} <= set(pi.ui.dialogs[0].splitlines())


@pytest.mark.parametrize(("answer", "objective"), [("Confirm", "Ship it"), ("Cancel", "Tidy")])
async def test_running_goal_continues_after_tweak_with_same_counters(pi, answer, objective):
    await pi.open()
    await send_prompt(pi, "/goal-direct Tidy", request_wait(60))
    pi.ui.answer(answer)
    await send_prompt(pi, "/goal-tweak ship it", propose_goal(), "Going on.", request_wait(60))
    assert f"Objective: {objective}" in pi.results[1].text
    assert get_goal_state(pi) == "waiting"
    assert load_goal(pi)["objective"] == objective
    assert load_goal(pi)["counters"]["runs"] == 3


async def test_status_line_and_widget_show_goal_state(pi):
    pi.configure(goal={"tokenBudget": 90_000})
    steps = "\n".join(f"{number}. Step {number}" for number in range(1, 10))
    await pi.run(f"/sisyphus-direct {steps}", complete_task("1"), complete_task("2"), BLOCKED_CALL)
    tokens = load_goal(pi)["counters"]["tokens"]
    assert pi.ui.statuses["goal"] == f"goal paused (blocked) · 2/9 tasks · 1/50 runs · {tokens:,}/90,000 tokens"
    assert pi.ui.widgets["goal"][1:] == [
        "  [x] Step 2",
        *(f"  [ ] Step {number}" for number in range(3, 7)),
        "  and 3 more",
    ]
    assert "I need the password." in await get_command_output(pi)
    assert len(pi.model.requests) == 3


async def test_new_goal_pauses_previous_goal_which_resumes_by_id(pi):
    blocking_tool = BlockingTool()
    pi.use(blocking_tool.tool)
    await pi.open()
    pi.model.reply(call("wait_for_release"), BLOCKED_CALL)
    await pi.session.submit("/goal-direct First")
    await blocking_tool.entered.wait()
    first_goal_id = load_goal(pi)["id"]
    start_task = asyncio.create_task(pi.run("/goal-direct Second"))
    await drain_event_loop()
    blocking_tool.released.set()
    await start_task
    rows = [row.split() for row in (await get_command_output(pi, "/goal-list")).splitlines()[1:]]
    assert rows == [
        [first_goal_id, "paused", "(user)", "0/0", "First"],
        ["*", load_goal(pi)["id"], "paused", "(blocked)", "0/0", "Second"],
    ]
    await pi.run(f"/goal-resume {first_goal_id.upper()}", COMPLETE_CALL, APPROVE_CALL)
    assert "First" not in await get_command_output(pi, "/goal-list")
    with pytest.raises(PiError, match="already complete"):
        await pi.run(f"/goal-resume {first_goal_id}")


async def test_resume_in_new_session_offers_open_goals(pi):
    await pi.run("/goal-direct First", BLOCKED_CALL)
    await pi.run("/goal-direct Second", BLOCKED_CALL)
    await pi.open()
    pi.ui.answer(list_goal_files(pi)[0].stem)
    await pi.run("/goal-resume", BLOCKED_CALL)
    assert "Objective: First" in pi.model.sent


async def test_clear_archives_goal_after_confirmation(pi):
    await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(60))
    pi.ui.answer(False, True)
    await send_prompt(pi, "/goal-clear")
    assert get_goal_state(pi) == "waiting"
    await pi.run("/goal-clear")
    assert get_goal_state(pi) == "cleared"
    assert pi.ui.statuses["goal"] is None
    assert pi.ui.widgets["goal"] is None
    assert [path.parent.name for path in pi.agent_dir.glob("goals/*/**/*.*")] == ["archived"]


async def test_reopened_session_has_paused_goal_and_goal_tools(pi):
    await pi.open()
    await send_prompt(pi, START_COMMAND, complete_task("1"), request_wait(60))
    await pi.restart()
    assert get_goal_state(pi) == "paused (restart)"
    assert pi.ui.statuses["goal"].split(" · ")[0] == "goal paused (restart)"
    await pi.run("/goal-resume", complete_task("2"), COMPLETE_CALL, APPROVE_CALL)
    assert get_tool_names(pi.model.requests[2]) >= GOAL_TOOLS
    assert get_goal_state(pi) == "complete"
    assert list_goal_files(pi)[0].stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("operation", ["fork", "navigate"])
async def test_fork_or_navigation_pauses_goal_and_keeps_task_status(pi, operation):
    await pi.run("Before the goal")
    entry_id = pi.session.log.leaf_id
    await send_prompt(pi, START_COMMAND, complete_task("1"), request_wait(60))
    if operation == "fork":
        session, _ = await pi.session.fork()
    else:
        session = pi.session
        await session.navigate(entry_id)
    assert get_goal_state(pi) == "paused (restart)"
    assert get_task_statuses(pi)[0] == ("Sweep", "done")
    pi.model.reply(complete_task("2"), COMPLETE_CALL, APPROVE_CALL)
    await session.prompt("/goal-resume")
    assert get_goal_state(pi) == "complete"


async def test_malformed_verify_line_is_ignored_with_warning(pi):
    await pi.run(
        "/goal-direct Ship\r\n- Verify: `make test`.\r\nverify: pytest -q\r\nverify: `a` and `b`", BLOCKED_CALL
    )
    assert load_goal(pi)["verify"] == ["make test"]
    warned_lines = [notice.split('"')[1] for notice in pi.ui.notices if "will not be run" in notice]
    assert warned_lines == ["verify: pytest -q", "verify: `a` and `b`"]


async def test_refused_fork_keeps_goal_waiting(pi):
    @hookimpl
    def pi_before_navigate():
        return Ask("Sure?")

    pi.use(pi_before_navigate)
    await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(60))
    pi.ui.answer("Refuse")
    with pytest.raises(PiError, match="refused"):
        await pi.session.fork()
    assert get_goal_state(pi) == "waiting"


async def test_locked_goal_is_read_only_for_other_sessions(pi):
    first_session = await pi.open()
    await send_prompt(pi, START_COMMAND, request_wait(60))
    await pi.open()
    assert "waiting" in await get_command_output(pi, "/goal-list")
    with pytest.raises(PiError, match="Another session is running"):
        await pi.run("/goal-resume")
    await first_session.submit("/goal-pause")
    await send_prompt(pi, "/goal-resume", complete_task("1"), request_wait(60))
    await first_session.submit("/goal-status")
    assert "[x] 1. Sweep" in pi.ui.notices[-1]
    for command in ("/goal-pause", "/goal-clear", "/goal-tweak less"):
        with pytest.raises(PiError, match="Another session is running"):
            await first_session.submit(command)


@pytest.mark.parametrize(
    ("content", "expected_error"), [("{cut", "not valid JSON"), ("", "missing"), ('{"version": 2}', "newer pi")]
)
async def test_unreadable_goal_file_is_reported_and_not_modified(pi, content, expected_error):
    await pi.run("/goal-direct Healthy", BLOCKED_CALL)
    await pi.run(START_COMMAND, BLOCKED_CALL)
    path = list_goal_files(pi)[-1]
    path.write_text(content)
    await pi.restart()
    assert expected_error in pi.ui.notices[-1]
    assert "Healthy" in await get_command_output(pi, "/goal-list")
    for command in ("/goal-resume", f"/goal-resume {path.stem}"):
        with pytest.raises(PiError, match=expected_error):
            await pi.run(command)
    assert path.read_text() == content


async def test_write_error_pauses_goal_and_resume_succeeds(pi):
    disk_full_patch = mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device"))

    def simulate_full_disk(request):
        disk_full_patch.start()
        return complete_task("2")

    try:
        await pi.run(START_COMMAND, complete_task("1"), simulate_full_disk)
        assert "No space left on device" in pi.ui.notices[-1]
        assert "paused (restart)" in await get_command_output(pi)
        assert len(pi.model.requests) == 2
    finally:
        disk_full_patch.stop()
    await pi.run("/goal-resume", complete_task("2"), COMPLETE_CALL, APPROVE_CALL)
    assert get_goal_state(pi) == "complete"


async def test_resume_of_running_goal_resets_counters(pi):
    pi.configure(goal={"maxAutonomousRuns": 2})

    async def resume_goal(request):
        await pi.session.submit("/goal-resume")
        return "Two."

    await pi.run(START_COMMAND, "One.", resume_goal)
    assert get_goal_state(pi) == "paused (limit)"
    assert len(pi.model.requests) == 3
    assert pi.model.sent.count("Objective:") == 1


async def test_pause_supersedes_pending_start(pi):
    blocking_tool = BlockingTool()
    pi.use(blocking_tool.tool)
    await pi.open()
    pi.model.reply(call("wait_for_release"))
    await pi.session.submit("Ordinary work")
    await blocking_tool.entered.wait()
    start_task = asyncio.create_task(pi.session.steer(START_COMMAND))
    await drain_event_loop()
    with pytest.raises(PiError, match="no goal"):
        await pi.session.submit("/goal-pause")
    blocking_tool.released.set()
    with pytest.raises(PiError, match="not started"):
        await start_task
    assert list_goal_files(pi) == []
    assert len(pi.model.requests) == 2


async def test_unknown_settings_key_raises(pi):
    pi.configure(goal={"tokensBudget": 5})
    with pytest.raises(PiError, match="tokensBudget"):
        await pi.open()
