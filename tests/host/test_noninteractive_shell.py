"""A shell command never waits for an editor, a pager or a credential prompt."""

import os
import subprocess

import pytest

SETUP_SCRIPT = """
git init -q -b main . && git config user.name A && git config user.email a@example.invalid
echo base > file && git add file && git commit -qm base
git checkout -qb side && echo side > file && git commit -qam side
git checkout -qb clean main && touch other && git add other && git commit -qm clean
git checkout -q main && echo main > file && git commit -qam main
"""
RESOLVE_CONFLICT_COMMAND = "echo resolved > file; git add file"
REWRITE_MESSAGE_COMMAND = "sed -i.bak 1s/main/rewritten/"


@pytest.fixture
def blocking_program(pi, monkeypatch):
    """Create a repository, and return the path of a program that never exits."""
    for name in [name for name in os.environ if name.startswith("GIT_") or name in ("EDITOR", "VISUAL")]:
        monkeypatch.delenv(name)
    subprocess.run(["sh", "-ec", SETUP_SCRIPT], check=True)
    path = pi.write(pi.home / "block", "#!/bin/sh\nexec sleep 100\n")
    path.chmod(0o755)
    monkeypatch.setenv("EDITOR", str(path))
    return str(path)


def configure_program(monkeypatch, setting, program):
    if "." in setting:
        subprocess.run(["git", "config", "--global", setting, program], check=True)
    else:
        monkeypatch.setenv(setting, program)


@pytest.mark.parametrize(
    ("setting", "command", "expected_hint"),
    [
        *(
            (setting, "git commit --amend", "--no-edit")
            for setting in ("EDITOR", "VISUAL", "GIT_EDITOR", "core.editor")
        ),
        ("EDITOR", "git commit --allow-empty", "-m"),
        ("EDITOR", "git tag -a v1", "-m"),
        ("EDITOR", "git rebase -i HEAD~", "GIT_SEQUENCE_EDITOR"),
        ("sequence.editor", "git rebase -i HEAD~", "GIT_SEQUENCE_EDITOR"),
        ("GIT_SEQUENCE_EDITOR", "git rebase -i HEAD~", "GIT_SEQUENCE_EDITOR"),
        ("EDITOR", "GIT_SEQUENCE_EDITOR='sed -i.bak s/^pick/reword/' git rebase -i HEAD~", "-m"),
        ("EDITOR", "GIT_SEQUENCE_EDITOR='sed -i.bak s/^pick/edit/' git rebase -i HEAD~; git commit --amend", "-m"),
        ("VISUAL", "$VISUAL file", "edit tool"),
        *(
            (setting, "printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill", "credential helper")
            for setting in ("GIT_ASKPASS", "SSH_ASKPASS", "core.askPass")
        ),
    ],
)
async def test_interactive_prompt_fails_with_a_hint(pi, monkeypatch, blocking_program, setting, command, expected_hint):
    configure_program(monkeypatch, setting, blocking_program)
    result = await pi.call("bash", command=command, timeout=20)
    assert result.details["exitCode"]
    assert "not interactive" in result.text
    assert expected_hint in result.text


@pytest.mark.parametrize(
    ("command", "expected_subject"),
    [
        (f"git rebase side; {RESOLVE_CONFLICT_COMMAND}; git rebase --continue", "main"),
        (f"git pull --rebase . side; {RESOLVE_CONFLICT_COMMAND}; git rebase --continue", "main"),
        (f"git merge side; {RESOLVE_CONFLICT_COMMAND}; git merge --continue", "Merge branch 'side'"),
        (f"git cherry-pick side; {RESOLVE_CONFLICT_COMMAND}; git cherry-pick --continue", "side"),
        ("git merge clean", "Merge branch 'clean'"),
        ("git pull --no-rebase . clean", "Merge branch 'clean'"),
        ("git revert HEAD", 'Revert "main"'),
        ("GIT_SEQUENCE_EDITOR='sed -i.bak 2s/^pick/squash/' git rebase -i --root", "base"),
        ("GIT_EDITOR=true git commit --amend", "main"),
        ("GIT_EDITOR=true git rebase -i HEAD~", "main"),
        ("git -c sequence.editor=: rebase -i HEAD~", "main"),
        ("git config core.editor true; git commit --amend", "main"),
        (f"GIT_EDITOR='{REWRITE_MESSAGE_COMMAND}' git commit --amend", "rewritten"),
        (f"EDITOR='{REWRITE_MESSAGE_COMMAND}' git commit --amend", "rewritten"),
        (f"git -c core.editor='{REWRITE_MESSAGE_COMMAND}' commit --amend", "rewritten"),
    ],
)
async def test_git_command_that_needs_no_input_succeeds(pi, blocking_program, command, expected_subject):
    result = await pi.call("bash", command=f"{command} && git log -1 --format=%s", timeout=20)
    assert not result.is_error, result.text
    assert result.text.splitlines()[-1].startswith(expected_subject)


async def test_inherited_no_op_editor_is_kept(pi, monkeypatch, blocking_program):
    monkeypatch.setenv("GIT_EDITOR", "true")
    assert not (await pi.call("bash", command="git commit --amend", timeout=20)).is_error


async def test_pager_prints_its_input(pi, monkeypatch, blocking_program):
    monkeypatch.setenv("PAGER", blocking_program)
    configure_program(monkeypatch, "core.pager", blocking_program)
    result = await pi.call("bash", command="echo one | $PAGER; echo two | $(git var GIT_PAGER)", timeout=20)
    assert result.text == "one\ntwo\n"
