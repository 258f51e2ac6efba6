"""Tests of the `local` plugin, with a real `llama-server`."""

import asyncio
import contextlib
import hashlib
import os
import signal
from pathlib import Path

import httpx
import pytest

from pi import PiError
from tests.providers.vendor import ScriptedResponse, write_provider_config
from tests.support.programs import is_running, require_tool
from tests.support.waiting import wait_until

SESSION_OPTIONS = {"system_prompt": "Answer in one short sentence.", "tools": []}
QUESTION = "What is the capital of France?"
FLAGS = ("-nt", "--system-prompt", SESSION_OPTIONS["system_prompt"])


@pytest.fixture
def llama_server(tmp_path):
    """Return settings that run `llama-server` through a script, and a function that lists the server process ids."""
    script = tmp_path / "llama"
    pid_file = tmp_path / "pids"
    script.write_text(
        f'#!/bin/sh\n[ "$1" = --cache-list ] || echo $$ >> {pid_file}\nexec {require_tool("llama-server")} "$@"\n'
    )
    script.chmod(0o755)
    fast_arguments = ["--threads", "1", "--temp", "0", "--predict", "12", "--no-warmup", "--fit", "off"]
    settings = {"command": str(script), "args": fast_arguments, "contextWindow": 9000}
    return settings, lambda: list(map(int, pid_file.read_text().split()))


async def can_generate_token(session):
    """Return whether the model generates a token. Only one is requested, because generation is slow."""
    return (await session.get_context("test").complete("Hi", system=".", max_tokens=1)).usage.output == 1


def test_model_file_is_served_until_pi_exits(cli, llama_server):
    settings, get_pids = llama_server
    cli.configure(local=settings)
    (cli.project / "my model.GGUF").symlink_to(require_tool("tiny.gguf"))
    result = cli.expect_success("--model", "local/my model.GGUF", *FLAGS, "-p", QUESTION)
    assert "Paris" in result.stdout
    assert "Loading my model.GGUF" in result.stderr
    assert "does not support tool calls" in result.stderr
    assert [is_running(pid) for pid in get_pids()] == [False]


async def test_login_starts_an_authenticated_server_that_restarts_after_a_crash(pi, llama_server):
    settings, get_pids = llama_server
    pi.use("local")
    pi.configure(local=settings)
    session = await pi.open(**SESSION_OPTIONS)
    pi.ui.answer("A model on this machine", "Another", require_tool("tiny.gguf"))
    await pi.run("/login")
    assert (session.model.context_window) == (8192)
    assert (session.thinking) == ("off")
    assert (pi.ui.statuses) == ({"local": None})
    session = await pi.open(model=session.model.ref, **SESSION_OPTIONS)
    assert "Paris" in (await pi.run(QUESTION)).text
    assert (session.model.context_window) == (8192)
    assert (session.thinking) == ("off")
    assert (len(get_pids())) == (1)
    assert session.model.base_url.startswith("http://127.0.0.1:")
    assert httpx.post(f"{session.model.base_url}/chat/completions", json={}, trust_env=False).status_code == 401
    with contextlib.suppress(ProcessLookupError):
        while True:  # until it is reaped, as these retries have no delay
            os.kill(get_pids()[0], signal.SIGKILL)
            await asyncio.sleep(0.01)
    assert await can_generate_token(session)
    await pi.close()
    assert [is_running(pid) for pid in get_pids()] == [False, False]


async def test_model_switch_stops_the_unused_server(pi, llama_server):
    settings, get_pids = llama_server
    pi.use("local")
    pi.configure(local=settings)
    session = await pi.open(**SESSION_OPTIONS)
    for name in ("a.gguf", "b.gguf"):
        (pi.project / name).symlink_to(require_tool("tiny.gguf"))
        await session.set_model(f"local/{name}")
        assert await can_generate_token(session)
    assert [is_running(pid) for pid in get_pids()] == [False, True]


def test_repository_is_downloaded_once_with_progress(cli, vendor, llama_server):
    weights = Path(require_tool("tiny.gguf")).read_bytes()
    commit = "a" * 40
    lfs_pointer = {"oid": hashlib.sha256(weights).hexdigest(), "size": len(weights)}
    vendor.routes |= {
        "/api/models/owner/tiny/refs": ScriptedResponse({"branches": [{"name": "main", "targetCommit": commit}]}),
        f"/api/models/owner/tiny/tree/{commit}": ScriptedResponse(
            [{"type": "file", "path": "tiny-F16.gguf", "lfs": lfs_pointer}]
        ),
        f"/owner/tiny/resolve/{commit}/tiny-F16.gguf": ScriptedResponse(weights),
    }
    cli.configure(local=llama_server[0])
    cli.env |= {"MODEL_ENDPOINT": f"{vendor.url}/", "LLAMA_CACHE": str(cli.root / "cache")}
    first_run = cli.expect_success("--model", "local/owner/tiny:F16", *FLAGS, "-p", QUESTION)
    assert "Paris" in first_run.stdout
    assert "Downloading tiny-F16.gguf: 100%" in first_run.stderr
    assert len(first_run.stderr.splitlines()) < 20
    assert "Check the name" in cli.expect_failure("--model", "local/owner/missing", "-p", "go")
    vendor.requests.clear()
    cli.configure(defaultProvider="local")
    assert "owner/tiny:F16" in cli.expect_success("--offline", "--list-models").stdout
    assert "Paris" in cli.expect_success("--offline", *FLAGS, "-p", QUESTION).stdout
    assert vendor.requests == []


def test_server_exits_when_pi_is_killed(cli, llama_server):
    settings, get_pids = llama_server
    cli.configure(local=settings)
    process = cli.start("--model", f"local/{require_tool('tiny.gguf')}", "-p", "go")
    assert any(b"Loading" in line for line in process.stderr)
    process.kill()
    assert wait_until(lambda: not is_running(get_pids()[0]))


async def test_invalid_model_file_error_includes_server_output(pi, llama_server):
    pi.use("local")
    pi.configure(local=llama_server[0])
    pi.write("half.gguf", "<html>not a model</html>")
    error_message = (await (await pi.open(model="local/half.gguf")).prompt("go")).error_message
    assert "complete GGUF model" in error_message
    assert "invalid magic" in error_message
    assert len(llama_server[1]()) == 1


@pytest.mark.parametrize(("name", "expected_error"), [("no.gguf", "no model file"), ("--help", "OWNER/REPO")])
async def test_invalid_model_id_is_rejected(pi, name, expected_error):
    pi.use("local")
    with pytest.raises(PiError, match=expected_error):
        await pi.open(model=f"local/{name}")


async def test_missing_program_error_has_install_instructions(pi):
    pi.use("local")
    pi.configure(local={"command": "no-such-llama-server"})
    with pytest.raises(PiError, match=r"brew install llama\.cpp"):
        await pi.run("/login local")
    await pi.session.set_model("local/owner/repo")
    assert "brew install llama.cpp" in (await pi.run("go")).error_message


@pytest.mark.parametrize(("gigabytes", "name"), [(8, "Qwen3-4B"), (24, "gpt-oss-20b"), (64, "Qwen3-Coder")])
async def test_recommended_model_fits_physical_memory(pi, monkeypatch, gigabytes, name):
    pi.use("local")
    pi.configure(local={"command": "true"})
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 2**30, "SC_PHYS_PAGES": gigabytes}.get)
    offered_options = []

    async def select(title, options):
        offered_options.extend(options)

    pi.ui.select = select
    await pi.run("/login local")
    assert name in offered_options[0]
    assert "recommended" in offered_options[0]


def test_local_provider_in_models_json_takes_precedence(cli, vendor):
    write_provider_config(cli, local=vendor.build_provider_config("openai-completions"))
    assert cli.expect_success("--model", "local/owner/other", "-p", "go").stdout == "done\n"
