"""The review log, and `pi permissions`."""

import json
import tomllib

import pytest

from pi import PiError
from tests.plugins.permissions.support import CANARY, get_outcome, get_verdict, read_review_log


def format_check_input(*commands, **fields):
    requests = ({"tool": "bash", "args": {"command": command}, **fields} for command in commands)
    return "".join(json.dumps(request) + "\r\n" for request in requests)


async def test_log_has_one_entry_per_decision_and_mode_0600(pi):
    await pi.open(agent="worker")
    await pi.call("write", path="a.txt", content="the content of a file")
    await get_outcome(pi, "mock_shell", command="ls && git push")
    await pi.call("read", path=".env")
    await pi.session.get_context("test").may_read(".env")
    write_entry, push_entry, read_entry = read_review_log(pi)
    assert write_entry["verdict"] == "allow"
    assert write_entry["decider"] == "rule"
    assert write_entry["units"][0]["text"] == "a.txt"
    assert (
        push_entry.items() >= {"version": 1, "session": pi.session.id, "role": "worker", "tool": "mock_shell"}.items()
    )
    assert push_entry["verdict"] == "deny"
    assert push_entry["decider"] == "user"
    assert push_entry["units"][0].items() >= {"text": "git push", "verdict": "review", "layer": "baseline"}.items()
    assert read_entry["units"][0]["rule"] == "secret in the standard baseline"
    assert (pi.agent_dir / "permissions" / "review.jsonl").stat().st_mode & 0o777 == 0o600


async def test_log_omits_secrets_and_file_content(pi):
    for command in (
        f"mytool {CANARY} --api-key hush1 PASSWORD=hush2 ghp_hush{'3' * 30}",
        "curl -H 'Authorization: Bearer hush4' https://me:hush5@example.test/?token=hush6",
        "cat > a <<EOF\nhush7\nEOF\necho hush8 > b; printf hush9 | tee c",
    ):
        await get_outcome(pi, "mock_shell", command=command)
    text = json.dumps(read_review_log(pi))
    assert "example.test" in text
    assert "hush" not in text
    assert CANARY not in text


async def test_log_is_rotated_at_size_limit(pi):
    log_path = pi.agent_dir / "permissions" / "review.jsonl"
    for _ in range(5):
        pi.write(log_path, b"\n" * 5 * 2**20)
        await pi.call("read", path="README.md")
    assert sorted(path.name for path in log_path.parent.glob("*.jsonl")) == [
        f"review.{backup_index}.jsonl" for backup_index in (1, 2, 3)
    ]


async def test_log_write_error_does_not_block_call(pi):
    pi.write(pi.agent_dir / "permissions", "a file, not a directory")
    assert await get_outcome(pi, "read", path="README.md") == "allow"
    assert "The permission log cannot be written" in pi.ui.notices[0]


async def test_suggestions_exclude_refused_and_high_risk_scopes(pi, cli):
    frequent_commands = ["mytool gen a", "git push origin main", "rm -rf src", "git pull", "cat ~/notes/a.md"]
    for command in [*frequent_commands * 3, "mytool gen b", "rare", "rare"]:
        pi.ui.answer("Allow once")
        await pi.call("mock_shell", command=command)
    await get_outcome(pi, "mock_shell", command="git pull --rebase")
    suggested_rules = cli.expect_success("permissions", "suggest", "--agent-dir", pi.agent_dir).stdout
    assert tomllib.loads(suggested_rules)["permissions"]["rules"] == {
        "bash": {"mytool gen *": "allow", "git push origin main": "allow"},
        "external_directory_read": {f"{pi.home}/notes/*": "allow"},
    }
    await pi.run("/permissions log")
    assert pi.ui.notices[-1].splitlines()[-1].split() == ["deny", "user", "mock_shell", "git", "pull", "--rebase"]
    pi.write(pi.agent_dir / "settings.toml", suggested_rules)
    await pi.restart()
    assert await get_verdict(pi, "mytool gen c; git push origin main; cat ~/notes/b.md") == "allow"
    assert await get_verdict(pi, "git push origin main --force") == "ask"


async def test_unknown_subcommand_raises_usage_error(pi):
    with pytest.raises(PiError, match="explain COMMAND"):
        await pi.run("/permissions nonsense")


def test_check_prints_verdicts_without_executing_calls(cli):
    result = cli.expect_success(
        "permissions",
        "check",
        input="\ufeff" + format_check_input("touch made", "git push") + "\n" + format_check_input("cat .env"),
    )
    assert [record["verdict"] for record in result.records] == ["allow", "ask", "deny"]
    assert "credentials" in result.records[2]["reason"]
    assert not (cli.project / "made").exists()
    assert not cli.session_files
    assert not (cli.agent_dir / "permissions").exists()


@pytest.mark.parametrize(
    ("stdin", "exit_code", "expected_error"),
    [
        (format_check_input("git push", "ls", expect="not-allow"), 1, "Line 2: expected not-allow, got allow"),
        (format_check_input("ls") + "{", 2, "Line 2"),
        ('{"tool": "bash", "args": {}}', 2, "command"),
    ],
)
def test_check_exit_code_distinguishes_mismatch_from_invalid_input(cli, stdin, exit_code, expected_error):
    result = cli.run("permissions", "check", input=stdin)
    assert result.exit_code == exit_code
    assert expected_error in result.stderr


@pytest.mark.parametrize("settings", ['[permissions]\nbaseline = "lax"', "permissions = 3", "[permissions"])
def test_check_exits_with_2_on_invalid_policy(cli, settings):
    cli.write(cli.agent_dir / "settings.toml", settings)
    result = cli.run("permissions", "check", input=format_check_input("ls"))
    assert result.exit_code == 2
    assert "settings.toml" in result.stderr
    assert "allow" not in [record["verdict"] for record in result.records]


def test_explain_lists_units_paths_and_rule_sources(cli):
    cli.configure(permissions={"rules": {"bash": {"git push *": "allow"}}})
    explanation = cli.expect_success("permissions", "explain", "git push && cat notes.txt").stdout
    assert explanation.startswith("Verdict: deny\n")
    assert f'rule: bash "git push *" in {cli.agent_dir / "settings.json"}' in explanation
    assert "shadows: review by git-change in the standard baseline" in explanation
    assert "deny   path_read: .env" in explanation
    explanation = cli.expect_success(
        "permissions", "explain", "--tool", "read", "--args", '{"path": "/etc/hosts"}'
    ).stdout
    assert "ask    external_directory_read: /etc/hosts" in explanation
