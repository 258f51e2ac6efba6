"""`/login`, `/logout`, `pi auth`, and the first start."""

import asyncio
import json
import stat

import pytest

from pi import LoginFile, PiError
from pi.testing import say
from pi.utils import DirectoryLock
from tests.providers.vendor import (
    ScriptedResponse,
    build_error_response,
    read_stored_logins,
    serve_ollama,
    write_provider_config,
)
from tests.support.programs import require_tool
from tests.support.terminal import Terminal

KEY = "sk-ant-0123456789abcdefghij"


def require_key(vendor, key, path="/v1/models", response=None):
    def check_key(request):
        received_key = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix(
            "Bearer "
        )
        if received_key != key:
            return build_error_response(401, f"invalid key {received_key}")
        return response or ScriptedResponse({"data": []})

    vendor.routes[path] = check_key


async def test_api_key_login_selects_model_and_stores_first_default(pi, vendor):
    pi.model.models.clear()
    write_provider_config(pi, anthropic={"baseUrl": vendor.url})
    require_key(vendor, KEY)
    pi.ui.answer("An API key", "Anthropic", f" {KEY}\n", "claude-sonnet-5-6")
    await pi.run("/login")
    assert (await pi.run("go")).text == "done"
    assert vendor.calls[0].headers["x-api-key"] == KEY
    assert vendor.calls[0].body["model"] == "claude-sonnet-5-6"
    assert stat.S_IMODE((pi.agent_dir / "auth.json").stat().st_mode) == 0o600
    assert KEY not in str(pi.ui.notices) + pi.session.path.read_text()
    pi.ui.answer(KEY, "claude-haiku-4-5")
    await pi.run("/login anthropic")
    assert pi.session.model.id == "claude-haiku-4-5"
    await pi.close()
    assert (await pi.open()).model.ref == "anthropic/claude-sonnet-5-6"


async def test_rejected_key_is_not_stored_or_displayed(pi, vendor):
    write_provider_config(pi, {"other": {"type": "api_key", "key": "k"}}, anthropic={"baseUrl": vendor.url})
    require_key(vendor, "another")
    pi.ui.answer(KEY)
    with pytest.raises(PiError, match="Nothing was stored") as error_info:
        await pi.run("/login Anthropic")
    assert KEY not in str(error_info.value)
    assert list(read_stored_logins(pi)) == ["other"]


async def test_unverifiable_key_is_stored_with_warning(pi, vendor, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    pi.configure(defaultProvider="scripted", defaultModel="m2")
    write_provider_config(pi, openai={"baseUrl": vendor.url})
    vendor.routes["/models"] = build_error_response(503, "down")
    pi.ui.answer("$MY_KEY", None)
    await pi.run("/login openai")
    assert read_stored_logins(pi)["openai"]["key"] == "$MY_KEY"
    assert pi.session.model.id == "m2"
    assert "could not be checked" in pi.ui.notices[0]
    assert not (pi.agent_dir / "settings.toml").exists()


async def test_server_login_needs_only_url(pi, vendor):
    pi.model.models.clear()
    serve_ollama(vendor)
    assert (await pi.open()).model is None
    pi.ui.answer("A server", "Ollama", f"127.0.0.1:{vendor.server_port}")
    await pi.run("/login")
    await pi.close()
    session = await pi.open()
    assert session.model.ref == "ollama/qwen3:8b"
    assert session.model.context_window == 16_384
    assert (await session.prompt("go")).text == "done"


async def test_server_login_prompts_for_key_after_401(pi, vendor):
    require_key(vendor, KEY, response=ScriptedResponse({"data": [{"id": "served"}]}))
    pi.ui.answer(vendor.url, KEY)
    await pi.run("/login vllm")
    await pi.run("go")
    assert vendor.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert vendor.calls[0].body["model"] == "served"


async def test_invalid_server_url_stores_no_login(pi, vendor):
    pi.ui.answer(vendor.url)
    with pytest.raises(PiError, match=r"Nothing was stored\. 404"):
        await pi.run("/login lmstudio")
    assert not (pi.agent_dir / "auth.json").exists()


@pytest.mark.parametrize("answers", [[None], ["An API key", None, None], ["An API key", "xAI", " "]])
async def test_cancelled_login_changes_no_state(pi, answers):
    pi.ui.answer(*answers)
    await pi.run("/login")
    assert pi.session.model.ref == "scripted/m1"
    assert not (pi.agent_dir / "auth.json").exists()


async def test_foreign_oauth_login_is_not_overwritten_or_used_after_expiry(pi):
    logins = {"anthropic": {"type": "oauth", "access": "a", "refresh": "r", "expires": 1}}
    write_provider_config(pi, logins)
    pi.ui.answer(False)
    await pi.run("/login anthropic")
    await pi.session.set_model("anthropic/opus")
    with pytest.raises(PiError, match="has expired, and pi cannot renew it"):
        await pi.run("go")
    assert read_stored_logins(pi) == logins


async def test_logout_removes_one_login_and_reports_remaining_key(pi, monkeypatch):
    monkeypatch.setenv("XAI_API_KEY", "k")
    other_logins = {"unknown": {"type": "future", "extra": [1]}}
    write_provider_config(pi, {"xai": {"type": "api_key", "key": "k"}} | other_logins)
    pi.ui.answer("xai")
    await pi.run("/logout")
    assert read_stored_logins(pi) == other_logins
    assert "environment remains" in pi.ui.notices[-1]
    with pytest.raises(PiError, match="stored logins: unknown"):
        await pi.run("/logout xai")


async def test_key_stored_by_another_process_is_used_and_masked(pi, vendor):
    write_provider_config(pi, anthropic={"baseUrl": vendor.url})
    await pi.open(model="scripted/m1")
    await LoginFile(pi.agent_dir / "auth.json").set_login("anthropic", {"type": "api_key", "key": KEY})
    output = (await pi.call("bash", command=f"cat {pi.agent_dir}/auth.json")).text
    assert "api_key" in output
    assert KEY not in output
    await pi.session.set_model("anthropic/opus")
    await pi.run("go")
    assert vendor.calls[0].headers["x-api-key"] == KEY


async def test_login_write_waits_for_typescript_pi_lock(pi):
    path = pi.agent_dir / "auth.json"
    lock = pi.agent_dir / "auth.json.lock"
    lock.mkdir()
    assert not DirectoryLock(path).try_acquire()
    write_task = asyncio.create_task(LoginFile(path).set_login("ours", {"key": "a"}))
    await asyncio.sleep(0)
    path.write_text('{"theirs": {"key": "b"}}')
    lock.rmdir()
    await write_task
    assert list(read_stored_logins(pi)) == ["theirs", "ours"]


def test_first_terminal_start_runs_login_flow(cli, vendor):
    serve_ollama(vendor)
    terminal = Terminal(cli, ready_text="How do you want to reach a model?")
    for option in ("A ChatGPT plan", "An API key", "A model on this machine"):
        terminal.expect(option)
    terminal.select_option("A server")
    terminal.select_option("Ollama")
    terminal.expect("The server's address")
    terminal.drain_output(0.8)
    terminal.submit(vendor.url)
    terminal.expect("Using ollama/qwen3:8b")
    vendor.script += [say("It works.")]
    terminal.submit("hello")
    terminal.expect("It works.")


def test_auth_subcommand_logs_in_checks_and_logs_out(cli, vendor):
    write_provider_config(cli, anthropic={"baseUrl": vendor.url})
    require_key(vendor, KEY)
    initial_check = cli.run("auth", "check", "anthropic")
    assert initial_check.exit_code == 1
    assert initial_check.stdout.partition(":")[0] == "not_ready"
    assert "cancelled" in cli.expect_failure("auth", "login", "anthropic")
    login_result = cli.expect_success("auth", "login", "anthropic", input=f"{KEY}\r\n")
    check_result = cli.expect_success("auth", "check", "--json")
    assert [(record["provider"], record["status"]) for record in check_result.records] == [("anthropic", "ready")]
    assert KEY not in str(login_result) + str(check_result)
    assert cli.expect_success("-ne", "-p", "go").stdout == "done\n"
    cli.expect_success("auth", "logout", "anthropic")
    assert read_stored_logins(cli) == {}
    assert "Did you mean anthropic?" in cli.expect_failure("auth", "login", "antropic")


def test_typescript_pi_reads_stored_login(cli, vendor):
    serve_ollama(vendor)
    write_provider_config(cli, anthropic={"baseUrl": vendor.url})
    require_key(vendor, KEY)
    cli.expect_success("auth", "login", "ollama", input=vendor.url)
    cli.expect_success("auth", "login", "anthropic", input=KEY)
    cli.command = [require_tool("typescript-pi")]
    check_result = cli.expect_success("auth", "check", "--provider", "anthropic", "--json", env={"PI_OFFLINE": "1"})
    assert json.loads(check_result.stdout)["status"] == "ready"
