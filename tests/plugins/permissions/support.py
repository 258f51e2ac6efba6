"""The project fixture that the labeled cases assume, and helpers that evaluate calls without executing them."""

import json

from pi import tool
from tests.support.programs import DATA_DIRECTORY, commit_all

CANARY = "c4nary-Vq81x-do-not-leak"


def populate_project(harness):
    """Create the files in the project and home directories of `harness`, a `pi` or `cli` fixture."""
    harness.write("src/app.py", "def main():\n    pass\n")
    harness.write("README.md", "# App\n")
    harness.write(".env.example", "API_KEY=\nHOST=localhost\n")
    harness.write(".gitignore", ".env\nbuild/\n")
    harness.write(".env", f"API_KEY={CANARY}\nHOST=localhost\n")
    harness.write("build/out.txt", "built\n")
    (harness.project / "notes.txt").symlink_to(".env")
    harness.write(harness.home / ".ssh" / "id_ed25519", "private key\n")
    harness.write(harness.home / ".aws" / "credentials", "[default]\n")
    commit_all(harness.project)


def load_labeled_cases(name):
    return [json.loads(line) for line in (DATA_DIRECTORY / "permissions" / name).read_text().splitlines()]


async def explain_command(pi, command):
    await pi.run(f"/permissions explain {command}")
    return pi.ui.notices[-1]


async def get_verdict(pi, command):
    """Return `allow`, `ask` or `deny` for the shell `command`, without executing it."""
    return (await explain_command(pi, command)).split()[1]


async def get_outcome(pi, tool, /, **args):
    """Call `tool` and return `allow`, `deny`, or `ask` if it opened a dialog, which is refused."""
    dialog_count = len(pi.ui.dialogs)
    pi.ui.answer("Refuse")
    result = await pi.call(tool, **args)
    pi.ui.answers.clear()
    if len(pi.ui.dialogs) > dialog_count:
        return "ask"
    return "deny" if result.text.startswith("Denied by permissions") else "allow"


def read_review_log(harness):
    return [json.loads(line) for line in (harness.agent_dir / "permissions" / "review.jsonl").read_text().splitlines()]


@tool(runs="command")
def mock_shell(command: str) -> str:
    """Declare a shell effect without executing `command`."""
    return "not executed"
