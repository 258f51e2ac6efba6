import json

import pytest

from pi import tool
from tests.plugins.permissions.support import explain_command, get_outcome, get_verdict

PERMISSION_SYSTEM_FILE = "extensions/pi-permission-system/config.json"


def configure_project(pi, **permissions):
    pi.write(".pi/settings.json", json.dumps({"permissions": permissions}))


def configure_bundle(pi, settings):
    bundle_directory = pi.write(pi.home / "kit" / "settings.toml", settings).parent
    pi.write(bundle_directory / "plugins.toml", "")
    pi.write(pi.agent_dir / "plugins.toml", f'[bundles]\nkit = "{bundle_directory}"\n')


async def test_pattern_matches_entire_unit_and_last_match_has_precedence(pi):
    rules = {"mytool *": "allow", "mytool dro? *": "deny", "other": "allow", "ls [a]": "deny"}
    pi.configure(permissions={"rules": {"bash": rules}})
    assert await get_verdict(pi, "mytool") == "allow"
    assert await get_verdict(pi, "mytool a/b") == "allow"
    assert await get_verdict(pi, "mytools") == "ask"
    assert await get_verdict(pi, "mytool drop") == "deny"
    assert await get_verdict(pi, "other") == "allow"
    assert await get_verdict(pi, "other x") == "ask"
    assert await get_verdict(pi, "ls a") == "allow"
    assert await get_verdict(pi, "ls '[a]'") == "deny"
    assert await get_verdict(pi, "mytool && rm -rf src") == "ask"
    assert await get_verdict(pi, "A=1 /usr/bin/mytool 'drop' x") == "deny"


async def test_rule_matches_through_wrappers_and_git_global_options(pi):
    pi.configure(permissions={"rules": {"bash": {"*": "ask", "git push *": "deny", "pytest *": "allow"}}})
    assert await get_verdict(pi, "timeout 5 git --no-pager -C src -c color.ui=1 push") == "deny"
    assert await get_verdict(pi, "timeout 5 uv run pytest -q > out.txt") == "allow"
    assert await get_verdict(pi, "ls") == "ask"


async def test_wrapper_rule_allows_only_unlisted_commands(pi):
    pi.configure(permissions={"rules": {"bash": {"uv run *": "allow", "nohup *": "deny"}}})
    assert await get_verdict(pi, "uv run mytool") == "allow"
    assert await get_verdict(pi, "uv run rm -rf src") == "ask"
    assert await get_verdict(pi, "nohup ls") == "deny"


async def test_denial_includes_reason_and_rule(pi):
    pi.configure(permissions={"rules": {"bash": {"npm *": {"action": "deny", "reason": "This repository uses pnpm"}}}})
    refusal = (await pi.call("mock_shell", command="npm test")).text
    assert "This repository uses pnpm" in refusal
    assert f'bash "npm *" in {pi.agent_dir / "settings.json"}' in refusal
    assert "Do not work around" in refusal


async def test_catch_all_does_not_override_deny_high_risk_or_unanalyzable(pi):
    pi.configure(permissions={"rules": {"bash": {"npm *": "deny"}}})
    configure_project(pi, rules={"*": "allow", "path": "allow", "bash": "allow"})
    assert await get_verdict(pi, "git push") == "allow"
    assert await get_verdict(pi, "cat /etc/passwd") == "allow"
    assert await get_verdict(pi, "npm test") == "deny"
    assert await get_verdict(pi, "cat .env") == "deny"
    assert await get_verdict(pi, "rm -rf /") == "deny"
    assert await get_verdict(pi, "git push -f") == "ask"
    assert await get_verdict(pi, "touch ~/x") == "ask"
    assert await get_verdict(pi, 'eval "$X"') == "ask"


@pytest.mark.parametrize(
    ("pattern", "allowed_command", "high_risk_command"),
    [
        ("git push *", "git push origin main", "git push origin main --force"),
        ("git push*", "git push -u origin main", "git push origin +main"),
        ("git *", "git rebase main", "git stash drop"),
        ("git *", "git pull", "git checkout src/app.py"),
        ("git push --force-with-lease*", "git push --force-with-lease=main origin", "git push -f"),
        ("git * -fu *", "git push -fu origin main", "git reset --hard"),
        ("git clean *", "git clean -fd", "git restore ."),
        ("npm *", "npm install left-pad", "npm run deploy"),
        ("docker *", "docker compose up -d", "docker push app"),
        ("find *", "find src", "find src -delete"),
        ("rm *", "rm -rf src", "rm -rf ~"),
    ],
)
async def test_wildcard_does_not_match_high_risk_trigger(pi, pattern, allowed_command, high_risk_command):
    pi.configure(permissions={"rules": {"bash": {pattern: "allow"}, "external_directory": {"~*": "allow"}}})
    assert await get_verdict(pi, allowed_command) == "allow"
    assert await get_verdict(pi, high_risk_command) == ("deny" if "~" in high_risk_command else "ask")


async def test_higher_layer_overrides_lower_layers(pi):
    configure_bundle(pi, '[permissions.rules.bash]\n"a *" = "deny"\n"b *" = "deny"\n"c *" = "deny"\n"d *" = "deny"\n')
    pi.configure(permissions={"rules": {"bash": {"b *": "allow", "c *": "allow", "d *": "allow"}}})
    configure_project(pi, rules={"bash": {"c *": "ask", "d *": "ask", "git reset --hard *": "allow"}})
    await pi.open(tags={"permission": {"bash": {"d *": "allow"}}})
    assert await get_verdict(pi, "a") == "deny"
    assert await get_verdict(pi, "b") == "allow"
    assert await get_verdict(pi, "c") == "ask"
    assert await get_verdict(pi, "d") == "allow"
    assert await get_verdict(pi, "git reset --hard") == "allow"
    explanation = await explain_command(pi, "c")
    assert f'rule: bash "c *" in {pi.project / ".pi/settings.json"}' in explanation
    assert f'shadows: deny by bash "c *" in {pi.home / "kit/settings.toml"}' in explanation


async def test_untrusted_project_and_roles_are_restrict_only(pi):
    pi.trust = False
    configure_project(pi, baseline="strict", rules={"bash": {"git push *": "allow", "make *": "deny"}})
    await pi.open(tags={"permission": {"bash": {"curl *": "allow", "ls *": "ask"}}, "permission_scope": "project"})
    assert await get_verdict(pi, "git push") == "ask"
    assert await get_verdict(pi, "make") == "deny"
    assert await get_verdict(pi, "curl x") == "ask"
    assert await get_verdict(pi, "ls") == "ask"
    assert await get_verdict(pi, "rg a") == "allow"


async def test_project_cannot_disable_policy_or_allow_secret(pi):
    command_entries = [{"names": "cat", "operands": "text"}]
    configure_project(pi, baseline="none", yoloMode=True, command=command_entries, rules={"path": {"*.env": "allow"}})
    assert await get_verdict(pi, "cat .env") == "deny"
    assert await get_verdict(pi, "rm -rf src") == "ask"
    assert sum("only your own settings" in notice for notice in pi.ui.notices) == 3


@pytest.mark.parametrize(
    ("settings", "read_verdict", "delete_verdict"),
    [
        ({"baseline": "none"}, "allow", "allow"),
        ({"yoloMode": True}, "deny", "allow"),
        ({"rules": {"path_read": {".env": "allow"}}}, "allow", "ask"),
    ],
)
async def test_user_can_disable_policy_or_allow_secret(pi, settings, read_verdict, delete_verdict):
    pi.configure(permissions=settings)
    assert await get_verdict(pi, "cat .env") == read_verdict
    assert await get_verdict(pi, "rm -rf src") == delete_verdict


async def test_project_cannot_relax_user_rule_for_secret(pi):
    pi.configure(permissions={"rules": {"path": {"*.env": "ask"}}})
    configure_project(pi, rules={"path": {"*.env": "allow"}})
    assert await get_verdict(pi, "cat .env") == "ask"


async def test_path_rules_support_direction_home_and_relative_paths(pi):
    rules = {"external_directory_read": {"~/notes/*": "allow"}, "path_write": {"src/*": "deny"}}
    pi.configure(permissions={"rules": rules})
    pi.write(pi.home / "notes" / "a.md", "")
    (pi.project / "alias").symlink_to("src")
    assert await get_verdict(pi, "cat ~/notes/a.md") == "allow"
    assert await get_verdict(pi, "ls ~/notes") == "allow"
    assert await get_verdict(pi, "touch ~/notes/b.md") == "ask"
    assert await get_verdict(pi, "cat src/app.py") == "allow"
    assert await get_verdict(pi, "cd src && touch b") == "deny"
    assert await get_verdict(pi, "touch alias/b") == "deny"


async def test_user_command_entry_is_applied(pi):
    overrides = [{"flags": "--prod", "group": "publish"}]
    pi.configure(
        permissions={"command": [{"names": "gen", "group": "build", "operands": "text write", "when": overrides}]}
    )
    assert await get_verdict(pi, "gen .env out") == "allow"
    assert await get_verdict(pi, "gen a .env") == "deny"
    assert await get_verdict(pi, "gen --prod a out") == "ask"


@pytest.mark.parametrize(
    ("invalid_settings", "cause"),
    [
        ({"baseline": "strcit"}, "use one of"),
        ({"rule": {}}, "Did you mean rules?"),
        ({"sandbox": {"enable": True}}, "enable"),
        ({"guardian": {"timeoutMs": "soon"}}, "timeoutMs"),
        ({"command": [{"names": "x", "group": "biuld"}]}, "Did you mean build?"),
        ({"rules": {"read": "dney"}}, "'dney'"),
        ({"rules": {"externalDirectory": "deny"}}, "Did you mean external_directory?"),
        ({"rules": {"url": {"*": {"action": "deny", "why": "x"}}}}, "use one of"),
    ],
)
async def test_invalid_policy_is_reported_and_fails_closed(pi, invalid_settings, cause):
    rules = {
        "bash": {"make *": "deny", "rm *": "allow"},
        "path": {"*.env": "allow"},
        **invalid_settings.get("rules", {}),
    }
    pi.configure(permissions={"yoloMode": True, **invalid_settings, "rules": rules})
    assert await get_verdict(pi, "ls") == "ask"
    assert await get_verdict(pi, "rm -rf src") == "ask"
    assert await get_verdict(pi, "make") == "deny"
    assert await get_verdict(pi, "cat .env") == "deny"
    assert await get_outcome(pi, "read", path="README.md") == "ask"
    assert "settings.json" in pi.ui.notices[0]
    assert cause in pi.ui.notices[0]


async def test_invalid_file_is_reloaded_after_fix(pi):
    path = pi.write(pi.agent_dir / PERMISSION_SYSTEM_FILE, '{"permission": ')
    assert await get_verdict(pi, "ls") == "ask"
    path.write_text('{"permission": {}}')
    assert await get_verdict(pi, "ls") == "allow"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_permission_system_file_has_lower_precedence_than_settings(pi, encoding):
    @tool
    def exec_command(cmd: str, workdir: str = ".") -> str:
        """Accept a shell command without declaring the effect."""
        return "not executed"

    text = """{
      "$schema": "x", "debugLog": false, "colour": 1, "permissionReviewLog": false, // a comment
      "piInfrastructureReadPaths": ["~/shared"],
      "shellTools": {"exec_command": {"commandArgument": "cmd", "workdirArgument": "workdir"}},
      "permission": {"*": "ask", "exec_command": "allow",
        "bash": {"git status": "allow", "make *": "Deny", "ls *": "deny"}},
    }"""
    pi.write(pi.agent_dir / PERMISSION_SYSTEM_FILE, text.replace("\n", "\r\n").encode(encoding))
    pi.configure(permissions={"rules": {"bash": {"ls *": "allow"}}})
    pi.use(exec_command)
    assert await get_verdict(pi, "git status") == "allow"
    assert await get_verdict(pi, "git log") == "ask"
    assert await get_verdict(pi, "make") == "deny"
    assert await get_verdict(pi, "ls ~/shared/a") == "allow"
    assert await get_outcome(pi, "exec_command", cmd="git status") == "allow"
    assert await get_outcome(pi, "exec_command", cmd="cat ../notes.txt", workdir="src") == "deny"
    assert "these keys have no effect: colour." in pi.ui.notices[0]
    assert not (pi.agent_dir / "permissions").exists()


async def test_unconditionally_denied_tools_and_skills_are_hidden(pi):
    for name in ("kept", "banned"):
        pi.write(pi.agent_dir / "skills" / name / "SKILL.md", f"---\ndescription: The {name} skill\n---\nDo it.")
    rules = {"write": "deny", "edit": {"*": "deny", "docs/*": "allow"}, "skill": {"ban*": "deny"}}
    pi.configure(permissions={"rules": rules})
    assert await get_outcome(pi, "read", path="~/.pi/agent/skills/kept/SKILL.md") == "allow"
    assert await get_outcome(pi, "read", path="~/.pi/agent/skills/banned/SKILL.md") == "deny"
    assert {schema.name for schema in pi.model.requests[-1].tools} == {"read", "bash", "edit", "mock_shell"}
    assert "The kept skill" in pi.model.requests[-1].system
    assert "banned" not in pi.model.requests[-1].system


async def test_bundle_selects_strict_baseline_without_changing_user_settings(pi):
    configure_bundle(pi, '[permissions]\nbaseline = "strict"\n')
    for command in ("rg x", "ls | grep x", "find . -name x", "fd x", "git grep x"):
        assert "use the search tools (grep, find and multi_grep)" in (await pi.call("mock_shell", command=command)).text
    for command in ("git log", "cat .env.example", "mytool", "pytest -q 2>/dev/null", "git branch"):
        assert await get_verdict(pi, command) == "allow", command
    for command in ("git add .", "git push", "npm ci", "pip install x"):
        assert "\nreview " in await explain_command(pi, command)
    ask_commands = (
        "cat /usr/include/stdio.h",
        "cat .git/config",
        "touch a",
        "echo a > b",
        "sed -i p a",
        "curl x",
        "env",
    )
    for command in (*ask_commands, "kill 5", "git push -f", "rm -rf src"):
        assert "\nask " in await explain_command(pi, command), command
    assert await get_verdict(pi, "cat .env") == "deny"
    assert await get_verdict(pi, "rm -rf ~") == "deny"
    assert await get_outcome(pi, "write", path="new.txt", content="") == "allow"

    configure_bundle(pi, '[permissions]\nbaseline = "standard"\n')
    await pi.restart()
    assert await get_verdict(pi, "rg x") == "allow"
    assert "permissions" not in (pi.agent_dir / "settings.json").read_text()
