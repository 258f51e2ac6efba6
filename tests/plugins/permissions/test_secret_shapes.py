"""Masking of secrets that are not in an env file: by shape, from credential files, and in encoded form."""

import base64
import itertools
import json
import random
import re
import textwrap
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from pi import MASK
from pi.events import ToolExecutionUpdate
from pi.testing import call
from tests.support.programs import commit_all

TOKEN = "ghp_" + "Zq7" * 12
PASSWORD = "v3ry-Private-Value"
KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(1210)).decode(), 64)
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----", ""])


async def read_text(pi, path, **args):
    return (await pi.call("read", path=path, **args)).text


async def run_script(pi, script):
    """Return the output of a script, whose content the gate does not analyze."""
    pi.write("script.sh", script)
    return (await pi.call("bash", command="sh script.sh")).text


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("github: {}\n", TOKEN),
        ("-{}\n", TOKEN),
        ('"a\\n{}"', TOKEN),
        ("\x1b[31m{}\x1b[0m", TOKEN),
        ("?token%3D{}", TOKEN),
        ("密钥{}。", TOKEN),
        ("key = '{}'", "sk-ant-api03-" + "Zq7" * 20),
        ("id={}", "AKIA" + "Q7" * 8),
        ("jwt {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjMifQ.c2lnbmF0dXJl"),
        ("url: postgres://app:{}@db/app", "hunter2"),
        ("url: redis://:{}@cache", "p@ss#word"),
        ("> Authorization: Basic {}\r\n", "dXNlcjpodW50ZXIyaHVudGVyMg=="),
        ('{{"authorization": "Bearer {}"}}', "0123456789abcdef0123"),
    ],
    ids=itertools.count(),  # pytest puts the id in the environment, where a secret would be collected by value
)
async def test_secret_in_ignored_file_is_masked_by_shape(pi, template, secret):
    pi.write(".gitignore", "config/\n")
    pi.write("config/local.yaml", template.format(secret))
    commit_all(pi.project)
    assert await read_text(pi, "config/local.yaml") == template.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://user:password@localhost/db https://u:${TOKEN}@host https://u:{password}@host ftp://a:%s@b",
        '{"url":"http://localhost:8080","email":"a@example.test"} http://localhost:3000?to=a@b',
        "task-0123456789abcdefghijklmnop sk-learn-is-a-library-for-python",
        "AKIAIOSFODNN7EXAMPLE ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
        'if line == "-----BEGIN PRIVATE KEY-----":\n    return load_private_key_from_memory(line)\n',
        'headers = {"Authorization": f"Bearer {access_token_from_settings}"}',
    ],
    ids=itertools.count(),
)
async def test_placeholders_and_code_are_not_masked(pi, text):
    pi.write("sample.txt", text)
    assert await read_text(pi, "sample.txt") == text


@pytest.mark.parametrize(
    "command", ["cat key.txt", "head -n 9 key.txt", "tail -n 9 key.txt", "grep -Hn '' key.txt", "cat key.json"]
)
async def test_every_line_of_a_private_key_is_masked(pi, command):
    pi.write("key.txt", KEY)
    pi.write("key.json", json.dumps({"value": KEY}))
    output = await run_script(pi, command)
    assert "RSA PRIVATE KEY" in output
    assert not any(line[-12:] in output for line in KEY_LINES)


async def test_committed_fixtures_stay_readable_and_editable(pi):
    text = f"TOKEN = '{TOKEN}'\nKEY = '''{KEY}'''\n"
    path = pi.write("tests/fixtures.py", text)
    commit_all(pi.project)
    assert await read_text(pi, "tests/fixtures.py") == text
    assert MASK not in await run_script(pi, "git --no-pager log -p")
    await pi.call("edit", path="tests/fixtures.py", oldText=f"TOKEN = '{TOKEN}'", newText="TOKEN = None")
    assert path.read_text().startswith("TOKEN = None")


async def test_commit_by_the_agent_does_not_unmask_a_secret(pi):
    commit_all(pi.project)
    pi.write("config.yaml", f"token: {TOKEN}\n")
    output = await run_script(pi, "git add config.yaml; git -c user.name=a -c user.email=a@b commit -qm x; git show")
    assert f"+token: {MASK}" in output
    assert await read_text(pi, "config.yaml") == f"token: {MASK}\n"


async def test_value_that_was_masked_by_shape_is_masked_without_its_shape(pi):
    pi.write("key.txt", KEY)
    pi.write("token.txt", TOKEN)
    await run_script(pi, "cat key.txt token.txt")
    assert (await run_script(pi, "sed -n 3,6p key.txt")).count(MASK) == 4
    assert MASK in await run_script(pi, "base64 < token.txt")


@pytest.mark.parametrize("path", ["locales/en/auth.json", "locales/en/credentials.json"])
async def test_translation_file_is_not_masked(pi, path):
    text = '{"confirm_password": "Confirm password", "invalid_token": "トークンが無効になっています"}'
    pi.write(path, text)
    assert await read_text(pi, path) == text


async def test_password_that_is_a_project_path_is_not_masked(pi):
    pi.write(pi.home / ".pgpass", "localhost:5432:*:app:storefront\nremote:5432:*:app:correct-horse\n")
    pi.write("src/storefront/a.py", "import storefront  # correct-horse\n")
    commit_all(pi.project)
    assert await read_text(pi, "src/storefront/a.py") == f"import storefront  # {MASK}\n"


@pytest.mark.parametrize(
    "template",
    [
        "export A=1 B_TOKEN={}\n",
        "export C_TOKEN={} D=2\n",
        "export E_TOKEN={};\n",
        "export F_TOKEN=${{F_TOKEN:-{}}}\n",
        'export G_TOKEN="${{G_TOKEN:-{}}}"\nexport H_TOKEN=$(pass show deploy)\n',
    ],
)
async def test_envrc_is_parsed_as_a_shell_script(pi, template):
    pi.write(".envrc", template.format(PASSWORD))
    assert await run_script(pi, f"cat .envrc; echo {PASSWORD}") == f"{template.format(MASK)}{MASK}\n"


async def test_decoded_npm_password_is_masked(pi):
    pi.write(".npmrc", f"//npm.example.test/:_password={base64.b64encode(PASSWORD.encode()).decode()}\n")
    assert await run_script(pi, f"echo {PASSWORD}") == f"{MASK}\n"


async def test_new_secret_in_committed_file_is_masked(pi):
    pi.write("settings.py", f"FIXTURE = '{TOKEN}'\n")
    commit_all(pi.project)
    pi.write("settings.py", f"FIXTURE = '{TOKEN}'\nREAL = '{TOKEN}9'\n")
    assert await read_text(pi, "settings.py") == f"FIXTURE = '{TOKEN}'\nREAL = '{MASK}'\n"


async def test_value_from_user_or_model_is_not_masked(pi):
    await pi.run(f"Put {TOKEN} in a.txt", call("write", path="a.txt", content=TOKEN))
    assert f"Put {TOKEN}" in pi.model.sent
    assert await read_text(pi, "a.txt") == TOKEN
    await pi.restart()
    assert await read_text(pi, "a.txt") == TOKEN


def test_attachments_and_piped_input_are_masked_by_shape(cli):
    cli.write("local.yaml", f"token: {TOKEN}\n")
    server = cli.serve_model()
    cli.expect_success("--offline", "-p", "@local.yaml", "explain", input=f"log line with {TOKEN}\n")
    assert server.bodies[0].count(MASK.encode()) == 2
    assert TOKEN.encode() not in server.bodies[0]


async def test_secret_is_masked_at_every_chunk_boundary(pi):
    pi.write(".env", f"DB_PASSWORD={PASSWORD}\n")
    pi.write("long.txt", f"{TOKEN} {PASSWORD} ftp://me:hunter2@host\n{KEY}" * 700)
    result = await pi.call("bash", command="cat long.txt")
    key = re.sub(r"(?m)^(\+*)[^-].*", rf"\1{MASK}", KEY)
    expected = f"{MASK} {MASK} ftp://me:{MASK}@host\n{key}" * 700
    assert Path(result.details["fullOutputPath"]).read_text() == expected


async def test_progress_update_omits_partially_printed_secret(pi):
    await run_script(pi, f"printf 'started {TOKEN[:15]}'; sleep 0.5; echo {TOKEN[15:]}")
    updates = [str(event) for event in pi.events if isinstance(event, ToolExecutionUpdate)]
    assert "started" in updates[0]
    assert TOKEN[:10] not in "".join(updates)


@pytest.mark.parametrize(
    ("path", "template"),
    [
        (".envrc", "use flake\nexport REGION=eu-west-1\nexport DB_PASSWORD={}\n"),
        (".npmrc", "registry=https://npm.example.test/\n//npm.example.test/:_authToken={}\n"),
        ("packages/web/.npmrc", "fund=false\r\n_auth = {}\r\n"),
        (".pypirc", "[pypi]\nusername = someone-else\npassword = {}\n"),
        (".streamlit/secrets.toml", 'host = "db.example.test"\napi_key = "{}"  # production\n'),
        ("auth.json", '{{"http-basic":{{"repo.example.test":{{"username":"someone-else","password":"{}"}}}}}}'),
        ("terraform.tfvars", 'region = "eu-west-1"\ndb_password = "{}"\n'),
    ],
)
@pytest.mark.parametrize("tool", ["read", "bash"])
async def test_only_the_secret_values_of_a_project_credential_file_are_masked(pi, path, template, tool):
    pi.write(path, template.format(PASSWORD))
    args = {"path": path} if tool == "read" else {"command": f"cat {path}"}
    assert (await pi.call(tool, **args)).text == template.format(MASK)


async def test_committed_values_of_a_credential_file_are_not_masked(pi):
    pi.write(".envrc", "export DB_PASSWORD=development-only\n")
    commit_all(pi.project)
    pi.write(".envrc", f"export DB_PASSWORD=development-only\nexport API_KEY={PASSWORD}\n")
    assert await read_text(pi, ".envrc") == f"export DB_PASSWORD=development-only\nexport API_KEY={MASK}\n"


@pytest.mark.parametrize(
    ("path", "template"),
    [
        (".aws/credentials", "[default]\naws_secret_access_key = {}\nregion = eu-central-1\n"),
        (".netrc", "machine example.test login someone-else password {}\n"),
        (".pgpass", "db.example.test:5432:*:someone-else:{}\n"),
        (".git-credentials", "https://someone-else:{}@example.test\n"),
        (".docker/config.json", '{{"auths": {{"registry.example.test": {{"auth": "{}"}}}}}}'),
        (".config/gh/hosts.yml", "example.test:\n    oauth_token: {}\n    user: someone-else\n"),
        (".m2/settings.xml", "<server><username>someone-else</username><password>{}</password></server>"),
        (".gem/credentials", "---\n:rubygems_api_key: {}\n"),
        (".vault-token", "{}\n"),
    ],
)
async def test_home_directory_credentials_are_masked_in_script_output(pi, path, template):
    pi.write(pi.home / path, template.format(PASSWORD))
    output = await run_script(pi, f"cat ~/{path}; echo alone {PASSWORD}")
    assert output == f"{template.format(MASK)}alone {MASK}\n"


SPECIAL_CHARACTER_SECRET = 'p/ä+ss "w?~>>>rd-0123456789-abcdefghijklmnop'


@pytest.mark.parametrize(
    "encode",
    [
        *(
            lambda value, user=user: base64.b64encode(f"{user}:{value}".encode()).decode()
            for user in ("a", "ab", "abc")
        ),
        *(
            lambda value, padding_length=padding_length: base64.encodebytes(
                b"x" * padding_length + value.encode()
            ).decode()
            for padding_length in (20, 45, 50, 56)
        ),
        lambda value: base64.urlsafe_b64encode(value.encode()).decode(),
        quote,
        quote_plus,
        lambda value: quote(value, safe="").lower(),
        json.dumps,
        lambda value: json.dumps(value, ensure_ascii=False).replace("/", "\\/"),
    ],
)
async def test_encodings_of_known_secret_are_masked(pi, encode):
    pi.write(".env", f"API_TOKEN='{SPECIAL_CHARACTER_SECRET}'\n")
    encoded = encode(SPECIAL_CHARACTER_SECRET)
    pi.write("encoded.txt", encoded)
    output = await run_script(pi, "cat encoded.txt")
    assert output.count(MASK) == 1
    assert len(encoded) - len(output.replace(MASK, "")) >= len(SPECIAL_CHARACTER_SECRET)
