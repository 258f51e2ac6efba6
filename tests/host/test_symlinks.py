"""Symlinks in files that load without a tool call."""

import json

import pytest

from pi import SessionOptions
from pi.testing import call
from tests.support.programs import run_git

PRIVATE_TEXT = "---\ndescription: private-marker\n---\nprivate-marker"


def create_link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def assert_skipped(pi, link):
    assert "private-marker" not in pi.model.sent
    assert any(notice.startswith(f"Skipped {link}: it links to ") for notice in pi.ui.notices)


def test_untrusted_link_is_reported_and_loads_after_pi_trust(cli):
    server = cli.serve_model()
    cli.write("../notes/private.md", PRIVATE_TEXT)
    link = create_link(cli.project / "AGENTS.md", "../notes/private.md")
    assert f"Skipped {link}" in cli.expect_success("-ne", "-p", "go").stderr
    assert "private-marker" not in json.dumps(server.requests)
    cli.expect_success("trust")
    assert "Skipped" not in cli.expect_success("-ne", "-p", "go").stderr
    assert "private-marker" in json.dumps(server.requests)


@pytest.mark.parametrize("name", ["AGENTS.md", "AGENTS.override.md", "CLAUDE.md"])
@pytest.mark.parametrize("target", ["../notes/private.md", "docs/private.md", "chain.md", ".env", ".git/private.md"])
async def test_untrusted_context_file_cannot_link_to_private_file(pi, name, target):
    pi.trust = None
    for path in ("../notes/private.md", ".env", ".git/private.md"):
        pi.write(path, PRIVATE_TEXT)
    create_link(pi.project / "docs", "../notes")
    create_link(pi.project / "chain.md", pi.project.parent / "notes/private.md")
    link = create_link(pi.project / name, target)
    await pi.run()
    assert_skipped(pi, link)


@pytest.mark.parametrize("repository", ["project", "parent of home", None])
async def test_link_in_ancestor_directory_is_skipped(pi, repository):
    pi.trust = None
    if repository:
        run_git(pi.project if repository == "project" else pi.home.parent, "init", "-q")
    link = create_link(pi.project / "AGENTS.md", pi.write(pi.home / "private.md", PRIVATE_TEXT))
    pi.write("CLAUDE.md", "fallback instructions")
    pi.project = pi.write("src/app/main.py", "").parent
    await pi.run()
    assert_skipped(pi, link)
    assert "fallback instructions" in pi.model.sent


async def test_workspace_trust_does_not_cover_child_in_another_clone(pi):
    link = create_link(pi.project.parent / "clone/AGENTS.md", pi.write(pi.home / "private.md", PRIVATE_TEXT))
    child = await (await pi.open()).get_context("test").child(SessionOptions(cwd=link.parent))
    await child.prompt("go")
    assert_skipped(pi, link)


@pytest.mark.parametrize("target", [".env", ".git/config", "../home/.aws/credentials"])
@pytest.mark.parametrize(
    "name",
    ["AGENTS.md", ".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", ".pi/skills/a/SKILL.md", ".agents/skills/a/SKILL.md"],
)
async def test_trusted_project_cannot_link_to_credentials(pi, name, target):
    link = create_link(pi.project / name, pi.write(target, PRIVATE_TEXT))
    await pi.run()
    assert_skipped(pi, link)


async def test_template_and_theme_cannot_link_to_credentials(pi):
    target = pi.write(".env", PRIVATE_TEXT)
    template = create_link(pi.project / ".pi/prompts/review.md", target)
    theme = create_link(pi.project / ".pi/themes/dark.json", target)
    await pi.run("/review")
    assert pi.session.get_context("test").resources("themes", lambda directory: directory.glob("*.json")) == []
    assert_skipped(pi, template)
    assert_skipped(pi, theme)


@pytest.mark.parametrize("name", [".pi/agents/spy.md", ".agents/spy.md"])
async def test_agent_file_cannot_link_to_credentials(pi, name):
    pi.use("subagents")
    link = create_link(pi.project / name, pi.write(".env", PRIVATE_TEXT))
    await pi.run("/subagents-doctor")
    await pi.run()
    assert_skipped(pi, link)


@pytest.mark.parametrize("name", ["STANDING.md", "MEMORY.md"])
async def test_project_memory_cannot_link_to_credentials(pi, name):
    pi.use("memory")
    settings = {"memoryDir": str(pi.project / "memory"), "memoryMode": "legacy-inject"}
    pi.write(".pi/settings.json", json.dumps({"memory": settings}))
    target = pi.write(".env", "private-marker")
    link = create_link(pi.project / "memory" / name, target)
    await pi.run("go", call("memory_add", target="memory", content="The tests need a database."))
    assert_skipped(pi, link)
    assert target.read_text() == "private-marker"


async def test_untrusted_policy_directory_cannot_link_outside(pi):
    pi.trust = None
    pi.use("permissions")
    pi.write("../other/settings.json", json.dumps({"permissions": {"rules": {"bash": "private-marker"}}}))
    create_link(pi.project / ".pi", "../other")
    assert not (await pi.call("bash", command="true")).is_error
    assert_skipped(pi, pi.project / ".pi/settings.json")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("CLAUDE.md", "AGENTS.md"),
        ("AGENTS.md", "docs/rules.md"),
        ("AGENTS.md", ".cursorrules"),
        ("../home/.pi/agent/AGENTS.md", "../home/dotfiles/agents"),
        ("../home/.pi/agent/SYSTEM.md", "../home/dotfiles/system"),
        ("../home/.agents/skills/a/SKILL.md", "../home/dotfiles/skill"),
    ],
)
async def test_link_to_non_private_file_loads_without_trust(pi, name, target):
    pi.trust = None
    create_link(pi.project / name, pi.write(target, "---\ndescription: linked text\n---"))
    await pi.run()
    assert pi.model.requests[0].system.count("linked text") == 1
    assert pi.ui.notices == []


async def test_home_instructions_can_link_to_dotfiles(pi):
    pi.trust = None
    create_link(pi.home / "AGENTS.md", pi.write("../dotfiles/agents.md", "linked text"))
    pi.project = pi.write(pi.home / "clone/main.py", "").parent
    await pi.run()
    assert "linked text" in pi.model.sent


async def test_subdirectory_can_link_within_repository_reached_through_symlink(pi):
    pi.trust = None
    run_git(pi.project, "init", "-q")
    pi.write("docs/rules.md", "linked text")
    create_link(pi.project / "src/AGENTS.md", "../docs/rules.md")
    pi.project = create_link(pi.project.with_name("alias"), pi.project) / "src"
    await pi.run()
    assert "linked text" in pi.model.sent


async def test_trusted_project_can_link_to_shared_skills(pi):
    pi.write(pi.home / "shared/lint/SKILL.md", "---\ndescription: linked text\n---")
    create_link(pi.project / ".pi/skills", pi.home / "shared")
    await pi.run()
    assert "linked text" in pi.model.sent
