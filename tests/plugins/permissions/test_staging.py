"""Git commands that would stage or commit credentials."""

import os
import shutil

import pytest

from tests.plugins.permissions.support import explain_command, get_outcome, get_verdict
from tests.support.programs import commit_all, run_git

SECRET_PATH = "services/api/.env.local"
SECRET_TEXT = "API_KEY=local-Zx81-value\n"
PRIVATE_KEY = "-----BEGIN PRIVATE KEY-----\nMIIB\n-----END PRIVATE KEY-----\n"


async def assert_asks_about(pi, command, path):
    assert await get_outcome(pi, "mock_shell", command=command) == "ask"
    assert f"`{path}`: Git would stage or commit" in pi.results[-1].text + str(pi.ui.dialogs[-1])


async def test_refused_commit_leaves_repository_unchanged(pi):
    pi.write(".env.production", SECRET_TEXT)
    assert await get_outcome(pi, "bash", command="git add -A && git commit -m Update") == "ask"
    assert ".env.production" in str(pi.ui.dialogs[-1])
    assert run_git(pi.project, "status", "--short") == "?? .env.production"


@pytest.mark.parametrize(
    "command",
    [
        "git add -A && git commit -m Update",
        "git add .",
        "git add --all -v",
        "git stage services",
        "git add -N services",
        "git add 'services/*'",
        "git add serv*",
        "git -C services add api",
        "cd src && git add -A",
        "cd src && git add :/",
        "cd src && git add ..",
        "timeout 5 sh -c 'git add .'",
        "git add --pathspec-from-file README.md",
        'git add "$(cat README.md)"',
        "git ls-files -o --directory | xargs git add",
    ],
)
async def test_staging_untracked_secret_asks(pi, command):
    pi.write(SECRET_PATH, SECRET_TEXT)
    await assert_asks_about(pi, command, SECRET_PATH)


@pytest.mark.parametrize(
    "command",
    [
        "git add src README.md",
        "git add '*.py'",
        "git add",
        "git add -u",
        "git add -n .",
        "git -C src add .",
        "git add . ':!services'",
        "git commit -am Update",
        "git commit -m Update",
    ],
)
async def test_command_that_does_not_select_the_secret_is_allowed(pi, command):
    pi.write(SECRET_PATH, SECRET_TEXT)
    assert await get_verdict(pi, command) == "allow"


@pytest.mark.parametrize("command", ["git add -f .", "git add --force -A", "echo build > .gitignore && git add -A"])
async def test_bypassing_ignore_rules_asks(pi, command):
    await assert_asks_about(pi, command, ".env")


async def test_appending_to_ignore_file_is_allowed(pi):
    assert await get_verdict(pi, "echo dist >> .gitignore && git add -A") == "allow"


@pytest.mark.parametrize("command", ["git commit -m x", "git -C src commit --cleanup strip", "git commit -i README.md"])
async def test_committing_staged_secret_asks(pi, command):
    run_git(pi.project, "add", "-f", ".env")
    await assert_asks_about(pi, command, ".env")
    assert await get_verdict(pi, "git commit -m x README.md") == "allow"
    assert await get_verdict(pi, "git commit --dry-run") == "allow"


@pytest.mark.parametrize("command", ["git commit -am x", "git add -u", "git add .", "git commit -m x services"])
async def test_committed_fixture_asks_only_when_modified(pi, command):
    path = pi.write(SECRET_PATH, "API_KEY=\n")
    commit_all(pi.project)
    os.utime(path, (1, 1))
    assert await get_verdict(pi, command) == "allow"
    path.write_text(SECRET_TEXT)
    await assert_asks_about(pi, command, SECRET_PATH)
    path.unlink()
    assert await get_verdict(pi, command) == "allow"


async def test_renamed_or_merged_fixture_is_allowed(pi):
    run_git(pi.project, "switch", "-qc", "fixtures")
    pi.write("tests/server.pem", PRIVATE_KEY)
    commit_all(pi.project)
    run_git(pi.project, "switch", "-q", "main")
    run_git(pi.project, "merge", "--no-ff", "--no-commit", "fixtures")
    assert await get_verdict(pi, "git commit -m Merge") == "allow"
    commit_all(pi.project)
    run_git(pi.project, "mv", "tests", "spec")
    assert await get_verdict(pi, "git commit -m Rename") == "allow"


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("deploy/id_rsa", PRIVATE_KEY, "ask"),
        ("tls/Server.PEM", PRIVATE_KEY, "ask"),
        ("tls/ca.pem", "-----BEGIN CERTIFICATE-----\nMIIB\n", "allow"),
        (".netrc", "machine example.test password hunter22", "ask"),
        ("my app/prod.env", SECRET_TEXT, "ask"),
        (".npmrc", "//registry.example/:_authToken=Zx81-local-value", "ask"),
        (".npmrc", "save-exact=true\n//registry.example/:_authToken=${NPM_TOKEN}", "allow"),
        (".envrc", f"export {SECRET_TEXT}", "ask"),
        (".envrc", "use flake", "allow"),
        ("web/.env.example", SECRET_TEXT, "allow"),
        ("src/app.env.py", "", "allow"),
        ("pi-session-1.html", "transcript", "ask"),
        ("2026-01-02T03-04-05-678Z_abc.jsonl", "{}", "ask"),
    ],
)
async def test_staging_verdict_depends_on_file_kind(pi, path, content, expected):
    pi.write(path, content)
    assert await get_verdict(pi, "git add -A") == expected
    run_git(pi.project, "add", "-A")
    pi.write(path, "")
    assert await get_verdict(pi, "git commit -m Update") == expected


async def test_staging_in_new_repository_asks_only_for_secret(pi):
    shutil.rmtree(pi.project / ".git")
    assert await get_verdict(pi, "git init && git add -A") == "allow"
    pi.write(SECRET_PATH, SECRET_TEXT)
    assert await get_verdict(pi, "git init && git add src") == "allow"
    await assert_asks_about(pi, "git init && git add -A && git commit -m Start", SECRET_PATH)
    run_git(pi.project, "init")
    run_git(pi.project, "add", "-A")
    await assert_asks_about(pi, "git commit -m Start", SECRET_PATH)


async def test_listing_runs_no_clean_filter(pi):
    path = pi.write(SECRET_PATH, SECRET_TEXT)
    pi.write(".gitattributes", ".env.local filter=marker")
    commit_all(pi.project)
    run_git(pi.project, "config", "filter.marker.clean", "touch filter-ran; cat")
    run_git(pi.project, "config", "filter.marker.required", "true")
    os.utime(path, (1, 1))
    assert await get_verdict(pi, "git add -A") == "allow"
    assert not (pi.project / "filter-ran").exists()


async def test_only_git_stage_rule_overrides_ask(pi):
    pi.configure(permissions={"rules": {"*": "allow", "bash": {"git *": "allow"}, "git_stage": {"tests/*": "allow"}}})
    pi.write("tests/server.pem", PRIVATE_KEY)
    assert await get_verdict(pi, "git add -A") == "allow"
    pi.write(SECRET_PATH, SECRET_TEXT)
    assert SECRET_PATH in await explain_command(pi, "git add -A")
    assert await get_verdict(pi, "git add -A") == "ask"
