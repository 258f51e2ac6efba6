import asyncio
import json
import os

import pytest

from pi import MASK, tool
from pi.testing import call
from tests.plugins.permissions.support import CANARY, get_outcome

PROVIDER_KEY = "canary-in-the-provider-variable"
NESTED_SECRET = "canary-in-a-nested-file"


def test_secret_is_absent_from_requests_sessions_spill_files_and_log(cli):
    cli.write("services/api/.env.local", f"DB_PASSWORD={NESTED_SECRET}\n")
    cli.write("dump.sh", "env; cat .env services/api/.env.local; seq 5000")
    server = cli.serve_model(
        call("read", path=".env"),
        call("read", path="notes.txt"),
        call("bash", command="cat .env"),
        call("bash", command="grep -rn = .; seq 5000"),
        call("bash", command="grep -rho 'c.nary.*' ."),
        call("bash", command="sh dump.sh"),
        call("bash", command="sh dump.sh | head -n 500"),
    )
    env = {"OPENAI_API_KEY": PROVIDER_KEY}
    result = cli.expect_success("--offline", "--mode", "json", "go", env=env)
    assert "Denied by permissions" in cli.expect_failure("--offline", "-p", "@.env", "go", env=env)

    spill_paths = list(cli.agent_dir.glob("sessions/*/*.data/output/*"))
    assert len(spill_paths) == 2
    assert f"OPENAI_API_KEY={MASK}" in server.bodies[-1].decode()
    stored_contents = [path.read_bytes() for path in cli.agent_dir.rglob("*") if path.is_file()]
    assert b"review" in b"".join(bytes(path) for path in cli.agent_dir.rglob("*.jsonl"))
    for data in (*server.bodies, *stored_contents, result.stdout.encode(), result.stderr.encode()):
        assert not any(canary.encode() in data for canary in (CANARY, PROVIDER_KEY, NESTED_SECRET))


@pytest.mark.parametrize(
    ("line", "value", "is_masked"),
    [
        ("export SECRET_KEY='a b c d e f'  # signs cookies", "a b c d e f", True),
        ("db_password = correct-horse # note", "correct-horse", True),
        ('TOKEN="first-line-of-it\nsecond-line-of-it"', "second-line-of-it", True),
        ("DATABASE_URL=postgres://app:s3cr3t-pw@db/app", "s3cr3t-pw", True),
        ("UPSTREAM=ghp_" + "a1" * 18, "ghp_" + "a1" * 18, True),
        ("WEBHOOK=9f8e7d6c5b4a39281706f5e4", "9f8e7d6c5b4a39281706f5e4", True),
        ("DB_PASSWORD=48213977", "48213977", True),
        ("SECRET=`in-backticks`", "in-backticks", True),
        ("MAX_TOKEN=10000000", "10000000", False),
        ("HOST=localhost", "localhost", False),
        ("BUCKET=acme-assets-production-2", "acme-assets-production-2", False),
        ("DB_PASSWORD=postgres", "postgres", False),
        ("PIN_SECRET=short", "short", False),
        ("SECRET_KEY=from-the-template", "from-the-template", False),
    ],
)
async def test_only_credential_values_of_env_file_are_masked(pi, line, value, is_masked):
    pi.write(".env", f"{line}\n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    pi.write(".env.example", "SECRET_KEY=from-the-template\n")
    pi.write("copy.txt", f"<{value}>")
    assert (await pi.call("read", path="copy.txt")).text == f"<{MASK if is_masked else value}>"


async def test_environment_and_modified_file_credentials_are_masked(pi, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "from-the-environment")
    monkeypatch.setenv("SERVICE_CREDENTIALS", str(pi.project))
    pi.write("copy.txt", f"from-the-environment added-later-on {pi.project}")
    assert (await pi.call("read", path="copy.txt")).text == f"{MASK} added-later-on {pi.project}"
    pi.write(".env.local", "API_KEY=added-later-on")
    assert (await pi.call("read", path="copy.txt")).text == f"{MASK} {MASK} {pi.project}"


@pytest.mark.parametrize("name", [".env.local", "secrets.toml"])
async def test_credential_file_created_after_an_idle_period_is_masked(pi, name):
    @tool
    async def wait() -> str:
        """Wait until the listing of the project is old enough to be cached."""
        await asyncio.sleep(0.1)
        return "done"

    @tool
    def create_file() -> str:
        """Create the file, and restore the modification time of its directory as `rsync` and `tar` do."""
        stat_result = pi.project.stat()
        pi.write(name, f'DB_PASSWORD="{NESTED_SECRET}"\n')
        os.utime(pi.project, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
        return f"<{NESTED_SECRET}>"

    pi.use(wait, create_file)
    await pi.call("wait")
    assert (await pi.call("create_file")).text == f"<{MASK}>"


@pytest.mark.parametrize("search", ["grep -rn", "grep -rh", "grep -r -C1 --color=always", "cd src && grep -r -e"])
async def test_search_matches_in_secret_files_are_withheld(pi, search):
    pi.write(".env", "INTERNAL=needle-one\nNEXT=neighbour\n")
    pi.write("src/a-b:c.env", "OTHER=needle-two\n")
    pi.write("src/public.txt", "needle-three\n")
    result = await pi.call("bash", command=f"{search} needle . ; seq 3000; {search.split('&&')[-1]} needle .")
    with open(result.details["fullOutputPath"]) as spill_file:
        for text in (result.text, spill_file.read()):
            assert "-three" in text
            assert not any(withheld_text in text for withheld_text in ("-one", "-two", "neighbour"))


async def test_search_matches_in_rule_denied_file_are_withheld(pi):
    pi.configure(permissions={"rules": {"path": {"private/*": "deny"}}})
    pi.write("private/salaries.csv", "needle,100\n")
    assert (await pi.call("bash", command="grep -r needle")).text == f"private/salaries.csv: {MASK}\n"


async def test_masking_does_not_alter_written_files(pi):
    source = pi.write("src/config.py", f'KEY = "{CANARY}"\nHOST = "localhost"\n')
    displayed_text = (await pi.call("read", path="src/config.py")).text
    assert displayed_text.startswith(f'KEY = "{MASK}"\nHOST = "localhost"')
    assert (await pi.call("write", path="src/config.py", content=displayed_text)).is_error
    await pi.call("edit", path="src/config.py", edits=[{"oldText": "localhost", "newText": "example.test"}])
    await pi.call("bash", command="sed -i s/HOST/SERVER/ src/config.py; cat src/config.py > src/copy.py")
    assert source.read_text() == f'KEY = "{CANARY}"\nSERVER = "example.test"\n'
    assert (pi.project / "src/copy.py").read_text() == source.read_text()

    rewrite_result = await pi.call("bash", command=f"cat > src/config.py <<'EOF'\n{displayed_text}\nEOF")
    assert "masked" in rewrite_result.text
    assert CANARY in source.read_text()
    assert not (await pi.call("bash", command=f"grep -cF {json.dumps(MASK)} README.md; true")).is_error


async def test_mask_marker_write_is_denied_for_other_tools_and_patches(pi):
    @tool(writes="path")
    def save_text(path: str, text: str) -> str:
        """Declare a write without performing it."""
        return "saved"

    pi.use(save_text)
    assert await get_outcome(pi, "save_text", path="a.py", text="KEY = None") == "allow"
    assert await get_outcome(pi, "save_text", path="a.py", text=f"KEY = '{MASK}'") == "deny"
    assert await get_outcome(pi, "mock_shell", command=f"git apply <<'EOF'\n+KEY = '{MASK}'\nEOF") == "deny"
