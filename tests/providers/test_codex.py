"""Tests of the `codex` plugin: login, requests, fast mode and server-side compaction."""

import asyncio
import base64
import hashlib
import json
import threading
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest

from pi import Image, PiError, SessionOptions
from pi.events import CompactionEnd
from pi.testing import Reply, call, say
from tests.providers.streams import build_responses_stream
from tests.providers.validation import assert_valid
from tests.providers.vendor import (
    ScriptedResponse,
    build_access_token,
    build_chatgpt_login,
    build_error_response,
    read_stored_logins,
    write_provider_config,
)
from tests.support.waiting import wait_until

MODEL = "openai-codex/gpt-6-astra"
TRIGGER = {"type": "compaction_trigger"}
OVERFLOW_RESPONSE = build_error_response(400, "Your input exceeds the context window.", code="context_length_exceeded")


class TokenEndpoint:
    """A mock OAuth token endpoint that accepts each refresh token once."""

    def __init__(self, vendor):
        self.serial = 0
        self.forms = []
        self._lock = threading.Lock()
        vendor.routes["/oauth/token"] = self.handle_request

    def handle_request(self, request):
        with self._lock:
            form = request.fields
            self.forms.append(form)
            valid_token = build_chatgpt_login(self.serial)["refresh"]
            if form.get("refresh_token", valid_token) != valid_token:
                return build_error_response(
                    401, f"{form['refresh_token']} was already used", code="refresh_token_reused"
                )
            self.serial += 1
            login = build_chatgpt_login(self.serial)
            return ScriptedResponse(
                {"access_token": login["access"], "refresh_token": login["refresh"], "expires_in": 3600}
            )


@pytest.fixture
def token_endpoint(vendor, pi, monkeypatch):
    monkeypatch.setenv("PI_CODEX_AUTH_URL", vendor.url)
    monkeypatch.setenv("BROWSER", "true")
    return TokenEndpoint(vendor)


def write_login(pi, vendor, login, **providers):
    write_provider_config(
        pi, {"openai-codex": login} if login else {}, **{"openai-codex": {"baseUrl": vendor.url}}, **providers
    )


async def open_codex_session(pi, vendor, login=None, **providers):
    pi.use("codex")
    write_login(pi, vendor, login or build_chatgpt_login(), **providers)
    return await pi.open(model=MODEL)


async def test_request_has_codex_headers_and_fields(pi, vendor):
    session = await open_codex_session(pi, vendor)
    await session.set_thinking("off")
    vendor.script += [build_responses_stream(say("hi")).replace(b"response.completed", b"response.done")]
    assert (await session.prompt("go")).text == "hi"
    ((request_path, headers, _),) = vendor.calls
    body = vendor.calls[0].body
    expected = {"chatgpt-account-id": "account-1", "originator": "pi", "openai-beta": "responses=experimental"}
    expected |= {
        "authorization": f"Bearer {build_access_token(0)}",
        "session-id": session.id,
        "x-client-request-id": session.id,
    }
    assert (request_path) == ("/codex/responses")
    assert ({name: headers[name] for name in expected}) == (expected)
    assert (body["text"]) == ({"verbosity": "low"})
    assert (body["tool_choice"]) == ("auto")
    assert (body["parallel_tool_calls"]) is True
    assert (session.thinking) == ("minimal")
    assert (body["reasoning"]["effort"]) == ("low")
    assert (session.model.context_window) == (272_000)
    assert "x-codex-beta-features" not in headers


async def test_every_request_has_instructions_and_no_output_limit(pi, vendor):
    session = await open_codex_session(pi, vendor)
    await session.prompt("go")
    await session.get_context("test").complete("go", max_tokens=100)
    turn_body, completion_body = (request.body for request in vendor.calls)
    assert (turn_body["instructions"]) == ((await session.get_context("test").preview()).request.system)
    assert (turn_body["input"]) == ([build_user_item("go")])
    assert completion_body["instructions"].strip()
    assert "max_output_tokens" not in turn_body | completion_body


async def test_usage_limit_error_includes_the_reset_time(pi, vendor):
    session = await open_codex_session(pi, vendor)
    vendor.script += [
        build_error_response(429, "Limit", type="usage_limit_reached", plan_type="plus", resets_at=1_800_000_000)
    ]
    error_message = (await session.prompt("go")).error_message
    assert "ChatGPT Plus" in error_message
    assert time.strftime("%H:%M", time.localtime(1_800_000_000)) in error_message
    assert len(vendor.calls) == 1


# Login


async def run_browser_login(pi, vendor, get_user_input):
    """Run `/login` and return the authorize URL's query. `get_user_input(query)` answers the input dialog."""
    pi.use("codex")
    write_login(pi, vendor, None)
    authorize_query = {}

    async def read_input(*_, **__):
        authorize_url = next(notice for notice in pi.ui.notices if "/oauth/authorize" in notice).split()[-1]
        authorize_query.update(parse_qsl(urlsplit(authorize_url).query))
        return await get_user_input(authorize_query)

    pi.ui.input = read_input
    pi.ui.answer("A ChatGPT plan", "With a browser", "gpt-6.1-sol")
    await pi.run("/login")
    return authorize_query


async def test_browser_login_uses_pkce_and_stores_tokens(pi, vendor, token_endpoint):
    status_codes = []

    async def follow_redirect(query):
        await asyncio.to_thread(send_redirects, query)
        await asyncio.Future()

    def send_redirects(query):
        url = query["redirect_uri"].replace("localhost", "127.0.0.1")
        for state in ("stale", query["state"]):
            status_codes.append(
                httpx.get(url, params={"code": f"code-{state}", "state": state}, trust_env=False).status_code
            )

    query = await run_browser_login(pi, vendor, follow_redirect)
    (form,) = token_endpoint.forms
    digest = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
    assert (query["code_challenge"]) == (digest)
    assert (query["code_challenge_method"]) == ("S256")
    assert (form["code"]) == (f"code-{query['state']}")
    assert (form["redirect_uri"]) == ("http://localhost:1455/auth/callback")
    assert (status_codes[0]) == (400)
    assert (query["scope"]) == ("openid profile email offline_access")
    assert read_stored_logins(pi)["openai-codex"] | {"expires": 0} == build_chatgpt_login(1) | {"expires": 0}
    assert (await pi.run("go")).model == "gpt-6.1-sol"


@pytest.fixture
def ephemeral_port(monkeypatch):
    """Use a free redirect port, because tests run in parallel and only one can bind the default port."""
    monkeypatch.setattr("pi_codex.login.REDIRECT_PORT", 0)


async def test_redirect_url_can_be_pasted(pi, vendor, token_endpoint, ephemeral_port):
    states = ["another"]

    async def paste_url(query):
        return f" {query['redirect_uri']}?{urlencode({'code': 'c', 'state': (states or [query['state']]).pop()})}\n"

    await run_browser_login(pi, vendor, paste_url)
    assert any("not from this login" in notice for notice in pi.ui.notices)
    assert ([form["code"] for form in token_endpoint.forms]) == (["c"])
    assert (pi.session.model.id) == ("gpt-6.1-sol")


@pytest.mark.parametrize(
    ("user_input", "expected_error"), [(None, "cancelled"), ("?error=access_denied&state=", "access_denied")]
)
async def test_cancelled_or_denied_login_stores_nothing(
    pi, vendor, token_endpoint, ephemeral_port, user_input, expected_error
):
    async def paste_url(query):
        return user_input and user_input + query["state"]

    with pytest.raises(PiError, match=expected_error):
        await run_browser_login(pi, vendor, paste_url)
    assert (token_endpoint.forms) == ([])
    assert (read_stored_logins(pi)) == ({})


def test_device_login_needs_no_install_and_sets_the_default_model(cli, vendor):
    token_endpoint = TokenEndpoint(vendor)
    poll_responses = [
        build_error_response(403, "pending"),
        ScriptedResponse({"authorization_code": "c", "code_verifier": "v"}),
    ]
    vendor.routes["/api/accounts/deviceauth/usercode"] = ScriptedResponse(
        {"device_auth_id": "d", "user_code": "AB-12", "interval": "0"}
    )
    vendor.routes["/api/accounts/deviceauth/token"] = lambda _: poll_responses.pop(0)
    write_login(cli, vendor, None)
    cli.env["PI_CODEX_AUTH_URL"] = vendor.url
    assert "pi auth login openai-codex" in cli.expect_failure("--model", MODEL, "-p", "go")
    assert (
        "/codex/device and enter the code AB-12"
        in cli.expect_success("auth", "login", "openai-codex", "--no-browser").stderr
    )
    assert (token_endpoint.forms[0]["code_verifier"]) == ("v")
    assert (token_endpoint.forms[0]["redirect_uri"]) == (f"{vendor.url}/deviceauth/callback")
    assert cli.expect_success("-p", "go").stdout == "done\n"
    assert vendor.calls[0].body["model"] == "gpt-6.2-sol"


# Token refresh


def test_eight_processes_refresh_an_expired_token_once(cli, vendor):
    token_endpoint = TokenEndpoint(vendor)
    write_login(cli, vendor, build_chatgpt_login(lifetime_seconds=-1))
    # The first refresh request blocks until all eight processes are about to need the token.
    marker_directory = cli.root / "started"
    marker_directory.mkdir()
    marker_plugin = (
        f"import os, pi\n@pi.hookimpl\ndef pi_input():\n    open(f'{marker_directory}/{{os.getpid()}}', 'w').close()\n"
    )
    vendor.routes["/oauth/token"] = lambda request: (
        wait_until(lambda: len(list(marker_directory.iterdir())) == 8) and token_endpoint.handle_request(request)
    )
    flags = ("-e", cli.write("mark.py", marker_plugin), "--model", MODEL, "--no-session", "-p", "go")
    processes = [cli.start(*flags, env={"PI_CODEX_AUTH_URL": vendor.url}) for _ in range(8)]
    assert [(process.communicate()[0], process.returncode) for process in processes] == [(b"done\n", 0)] * 8
    assert len(token_endpoint.forms) == 1
    assert {request.headers["authorization"] for request in vendor.calls} == {f"Bearer {build_access_token(1)}"}
    assert read_stored_logins(cli)["openai-codex"]["refresh"] == build_chatgpt_login(1)["refresh"]


async def test_unexpired_token_is_refreshed_once_after_401(pi, vendor, token_endpoint):
    session = await open_codex_session(pi, vendor)
    vendor.script += [
        build_error_response(401, "revoked"),
        call("bash", command=f"cat {pi.agent_dir}/auth.json"),
        say("ok"),
    ]
    vendor.script += [build_error_response(401, f"{build_access_token(serial)} is revoked") for serial in (1, 2)]
    assert (await session.prompt("go")).text == "ok"
    assert "/login openai-codex" in (await session.prompt("again")).error_message
    assert (len(token_endpoint.forms)) == (2)
    assert (len(vendor.calls)) == (5)
    for serial in range(3):
        assert not any(
            build_chatgpt_login(serial)[token] in session.path.read_text() for token in ("access", "refresh")
        )


async def test_failed_refresh_keeps_the_login_and_suggests_logging_in(pi, vendor, token_endpoint):
    login = build_chatgpt_login(7, lifetime_seconds=-1)
    session = await open_codex_session(pi, vendor, login)
    with pytest.raises(PiError, match="/login openai-codex") as raised:
        await session.prompt("go")
    assert login["refresh"] not in str(raised.value)
    assert read_stored_logins(pi) == {"openai-codex": login}


async def test_unexpired_token_is_used_after_a_failed_refresh(pi, vendor, token_endpoint):
    vendor.routes["/oauth/token"] = build_error_response(503, "down")
    session = await open_codex_session(pi, vendor, build_chatgpt_login(lifetime_seconds=240))
    assert (await session.prompt("go")).text == "done"
    assert vendor.requests[0].path == "/oauth/token"


async def test_abort_during_refresh_stores_the_new_token(pi, vendor, token_endpoint):
    request_received = threading.Event()
    may_respond = threading.Event()

    def respond_when_released(request):
        request_received.set()
        may_respond.wait()
        return token_endpoint.handle_request(request)

    vendor.routes["/oauth/token"] = respond_when_released
    session = await open_codex_session(pi, vendor, build_chatgpt_login(lifetime_seconds=-1))
    prompt_task = asyncio.create_task(session.prompt("go"))
    await asyncio.to_thread(request_received.wait)
    prompt_task.cancel()
    await asyncio.sleep(0)
    may_respond.set()
    await asyncio.wait([prompt_task])
    assert (prompt_task.cancelled()) is True
    assert (read_stored_logins(pi)["openai-codex"]["access"]) == (build_access_token(1))


# Fast mode


async def test_fast_mode_doubles_cost_and_persists_across_restart(pi, vendor):
    await open_codex_session(pi, vendor)
    vendor.script += [build_responses_stream(say("a"), service_tier="default")] * 2
    default_reply = await pi.run("go")
    await pi.run("/fast-mode ON")
    await pi.restart()
    fast_reply = await pi.run("go")
    await (await pi.session.get_context("test").child(SessionOptions())).prompt("go")
    await pi.run("/fast-mode")
    assert (pi.ui.statuses["fast-mode"]) == ("fast")
    assert "is on" in pi.ui.notices[-1]
    await pi.run("/fast-mode off")
    await pi.run("go")
    assert [request.body.get("service_tier") for request in vendor.calls] == [None, "priority", "priority", None]
    assert fast_reply.usage.cost.total == pytest.approx(2 * default_reply.usage.cost.total)
    with pytest.raises(PiError, match="on, off or status"):
        await pi.run("/fast-mode maybe")


async def test_fast_mode_setting_does_not_affect_other_providers(pi, vendor):
    pi.configure(codex={"fastMode": True})
    session = await open_codex_session(pi, vendor, other=vendor.build_provider_config("openai-responses"))
    await session.prompt("go")
    await session.set_model("other/m")
    await session.prompt("go")
    assert [request.body.get("service_tier") for request in vendor.calls] == ["priority", None]


# Compaction


def build_checkpoint_item(name):
    return {"type": "compaction", "id": f"cmp_{name}", "encrypted_content": name}


def build_checkpoint_response(*names):
    return build_responses_stream(
        Reply(), items=[(build_checkpoint_item(name), [], build_checkpoint_item(name)) for name in names]
    )


def build_user_item(text):
    return {"role": "user", "content": [{"type": "input_text", "text": text}]}


async def run_turns(pi, vendor, *numbers, tokens=None):
    for number in numbers:
        tool_call = call("bash", command=f"echo result-{number}")
        vendor.script += [tool_call, say(f"answer-{number}", input_tokens=tokens)]
        await pi.run(f"question-{number}")


async def test_server_compacts_at_90_percent_of_the_window(pi, vendor):
    session = await open_codex_session(pi, vendor)
    await run_turns(pi, vendor, 1, tokens=244_000)
    await run_turns(pi, vendor, 2, tokens=245_000)
    assert not pi.seen(CompactionEnd)
    vendor.script += [build_error_response(503, "busy"), build_checkpoint_response("one")]
    await pi.run("question-3")
    previous_request, _, compaction_request, next_request = vendor.calls[-4:]
    assert compaction_request.body["input"][: len(previous_request.body["input"])] == previous_request.body["input"]
    assert (compaction_request.body["input"][-1]) == (TRIGGER)
    assert (compaction_request.body["prompt_cache_key"]) == (session.id)
    history = [build_user_item("question-1"), build_user_item("question-2"), build_checkpoint_item("one")]
    assert next_request.body["input"] == [*history, build_user_item("question-3")]
    for request in (compaction_request, next_request):
        assert request.headers["x-codex-beta-features"] == "remote_compaction_v2"
        assert_valid(request)
    assert pi.seen(CompactionEnd)[0].result.details == {
        "kind": "openai-codex-native-compaction",
        "version": 1,
        "modelKey": "openai-codex:openai-codex-responses:gpt-6-astra",
        "replacementHistory": history,
    }
    vendor.script += [build_checkpoint_response("two")]
    await (await pi.restart()).compact()
    await pi.run("question-4")
    assert vendor.calls[-1].body["input"] == [
        *history[:2],
        build_user_item("question-3"),
        build_checkpoint_item("two"),
        build_user_item("question-4"),
    ]


async def test_blocked_image_is_removed_from_checkpoint(pi, vendor):
    pi.configure(images={"blockImages": True})
    session = await open_codex_session(pi, vendor)
    await session.prompt("look", [Image("aW1hZ2U=", "image/png")])
    await run_turns(pi, vendor, 1)
    vendor.script += [build_checkpoint_response("one")]
    await session.compact()
    await pi.run("question-2")
    assert build_checkpoint_item("one") in vendor.calls[-1].body["input"]
    assert "aW1hZ2U=" not in json.dumps([request.body for request in vendor.calls])


@pytest.mark.parametrize(
    "invalid_response",
    [build_error_response(400, "not enabled"), say("a summary"), build_checkpoint_response("a", "b")],
    ids=range(3),
)
async def test_failed_compaction_leaves_history_unchanged(pi, vendor, invalid_response):
    session = await open_codex_session(pi, vendor)
    await run_turns(pi, vendor, 1, 2)
    expected_messages = session.messages
    vendor.script += [invalid_response]
    with pytest.raises(PiError, match="history is unchanged"):
        await session.compact()
    assert (session.messages) == (expected_messages)
    assert (len(vendor.calls)) == (5)


@pytest.mark.parametrize(
    "invalid_response",
    [
        build_responses_stream(
            Reply(ending="length"), items=[(build_checkpoint_item("half"), [], build_checkpoint_item("half"))]
        ),
        build_responses_stream(Reply(thinking="hmm")),
        build_checkpoint_response(""),
    ],
    ids=["truncated", "thinking-only", "empty"],
)
async def test_invalid_checkpoint_is_retried_and_never_stored(pi, vendor, invalid_response):
    session = await open_codex_session(pi, vendor)
    await run_turns(pi, vendor, 1, 2)
    expected = session.messages
    vendor.script += [invalid_response] * 4 + [build_checkpoint_response("whole")]
    with pytest.raises(PiError, match="history is unchanged"):
        await session.compact()
    assert session.messages == expected
    assert (await session.compact()).details["replacementHistory"][-1] == build_checkpoint_item("whole")


async def test_overflowing_history_is_compacted_in_halves(pi, vendor):
    await open_codex_session(pi, vendor)
    await run_turns(pi, vendor, 1, 2, 3)
    vendor.script += [
        OVERFLOW_RESPONSE,
        OVERFLOW_RESPONSE,
        build_checkpoint_response("older"),
        build_checkpoint_response("all"),
    ]
    assert (await pi.run("question-4")).text == "done"
    older_request, newer_request, retried_request = vendor.calls[-3:]
    assert newer_request.body["input"][0] == build_checkpoint_item("older")
    assert all(
        (older_request.content + newer_request.content).count(f"answer-{number}".encode()) == 1 for number in (1, 2, 3)
    )
    assert retried_request.body["input"][-2:] == [build_user_item("question-4"), build_checkpoint_item("all")]


@pytest.mark.parametrize("model", ["openai-codex/gpt-6-luna", "other/m"])
async def test_another_model_receives_the_original_messages(pi, vendor, model):
    session = await open_codex_session(pi, vendor, other=vendor.build_provider_config("anthropic-messages"))
    for number in (1, 3):
        await run_turns(pi, vendor, number, number + 1)
        vendor.script += [build_checkpoint_response(f"sealed-{number}")]
        await session.compact()
    await pi.restart(model=model)
    await pi.run("go on")
    request_text = vendor.calls[-1].content.decode()
    assert all(
        f"{prefix}-{number}" in request_text for prefix in ("question", "result", "answer") for number in range(1, 5)
    )
    assert "sealed" not in request_text
    assert_valid(vendor.calls[-1])


async def test_text_summary_before_a_checkpoint_is_restored_for_another_model(pi, vendor):
    session = await open_codex_session(pi, vendor, other=vendor.build_provider_config("anthropic-messages"))
    await session.set_model("other/m")
    await run_turns(pi, vendor, 1, 2, 3)
    vendor.script += [say("the notes")]
    await session.compact()
    expected_texts = json.dumps([getattr(message, "text", "") for message in session.messages])
    await session.set_model(MODEL)
    vendor.script += [build_checkpoint_response("one")]
    await session.compact()
    await session.set_model("other/m")
    await pi.run("go on")
    assert json.dumps([getattr(message, "text", "") for message in session.messages[:-2]]) == expected_texts
    assert b"the notes" in vendor.calls[-1].content
