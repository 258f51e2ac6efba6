"""Restrictive settings of the TypeScript Pi are enforced, or reported by name."""

import io
import json

import pytest
from PIL import Image as Pillow

from pi import Image, Request, SessionOptions, UserMessage, Workspace, hookimpl, replace, tool
from pi.model import get_blocks
from pi.testing import call, fail, say
from tests.support.terminal import Terminal

IMAGE = Image("aW1hZ2U=", "image/png")


def create_png():
    buffer = io.BytesIO()
    Pillow.new("RGB", (2, 2)).save(buffer, "PNG")
    return buffer.getvalue()


def count_images(request):
    return sum(isinstance(block, Image) for message in request.messages for block in get_blocks(message.content))


@tool(read_only=True)
def take_screenshot():
    """Return an image."""
    return [IMAGE]


@pytest.mark.parametrize("blocked", [False, True])
def test_block_images_covers_attachment_and_read(cli, blocked):
    cli.configure(images={"blockImages": blocked, "autoResize": True})
    server = cli.serve_model(call("read", path="a.png"), input=["text", "image"])
    cli.write("a.png", create_png())
    result = cli.expect_success("-ne", "-p", "@a.png", "go")
    assert json.dumps(server.requests[-1]).count("data:image/png") == (0 if blocked else 2)
    assert ("images.blockImages" in result.stderr) == blocked


async def test_block_images_covers_resumed_history_and_plugin_results(pi):
    pi.use(take_screenshot)
    await (await pi.open()).prompt("look", [IMAGE])
    await pi.call("take_screenshot")
    assert count_images(pi.model.requests[-1]) == 2
    pi.configure(images={"blockImages": True})
    await pi.restart()
    await pi.call("take_screenshot")
    assert count_images(pi.model.requests[-1]) == 0
    assert pi.model.sent.count("images.blockImages") == 3
    assert IMAGE in pi.results[-1].content


async def test_block_images_covers_hooks_completions_children_and_direct_requests(pi):
    @hookimpl(trylast=True)
    def pi_request(request):
        return replace(request, messages=[*request.messages, UserMessage([IMAGE])])

    pi.use(pi_request)
    pi.configure(images={"blockImages": True})
    await pi.run()
    ctx = pi.session.get_context("test")
    await ctx.complete([UserMessage([IMAGE])])
    await (await ctx.child(SessionOptions())).prompt("look", [IMAGE])
    await ctx.models.stream(Request(model=pi.session.model, messages=[UserMessage([IMAGE])]))
    assert [count_images(request) for request in pi.model.requests] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("retry", "request_count"),
    [
        ({}, 2),
        ({"provider": {"maxRetryDelayMs": 10}}, 1),
        ({"maxDelayMs": 10}, 1),
        ({"provider": {"maxRetryDelayMs": 0}}, 2),
    ],
)
async def test_server_requested_retry_delay_is_limited(pi, retry, request_count):
    pi.configure(retry=retry)
    await pi.run("go", fail(429, "busy", retry_after=0.05))
    assert len(pi.model.requests) == request_count


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 300), ({"httpIdleTimeoutMs": "disabled"}, None), ({"retry": {"provider": {"timeoutMs": 1500}}}, 1.5)],
)
def test_idle_timeout_is_read_from_settings(pi, settings, expected):
    pi.configure(**settings)
    assert Workspace().settings.host.idle_timeout_seconds == expected


@pytest.mark.parametrize("logged_in", [False, True])
async def test_llama_cpp_exclusion_is_reported_if_the_provider_is_configured(pi, logged_in):
    pi.configure(extensions=["-builtin:llama.cpp"])
    if logged_in:
        pi.write(pi.agent_dir / "auth.json", json.dumps({"llama.cpp": {"type": "api_key", "key": "unused"}}))
    await pi.start()
    assert ("`-builtin:llama.cpp` is not supported" in str(pi.ui.notices)) == logged_in


def test_vercel_routing_is_sent(cli):
    server = cli.serve_model(compat={"vercelGatewayRouting": {"only": ["bedrock"]}})
    cli.expect_success("-ne", "-p", "go")
    assert server.requests[0]["providerOptions"] == {"gateway": {"only": ["bedrock"]}}


@pytest.mark.parametrize(("mode", "expected"), [("auto", True), ("disabled", False)])
def test_prompt_cache_key_can_be_disabled(cli, mode, expected):
    cli.configure(retry={"enabled": False})
    server = cli.serve_model(fail(400), api="openai-responses", compat={"promptCacheKeyMode": mode})
    cli.expect_failure("-ne", "-p", "go")
    assert ("prompt_cache_key" in server.requests[0]) == expected


def test_input_limits_are_reported(cli):
    cli.serve_model(inputLimits={"images": {"maxPerRequest": 1}})
    assert "`inputLimits` is not supported" in cli.expect_success("-ne", "-p", "go").stderr


@pytest.mark.parametrize("package_filter", [{"extensions": []}, {"autoload": False}])
def test_sync_skips_disabled_package(cli, package_filter):
    cli.configure(packages=[{"source": "npm:pi-rtk-optimizer", **package_filter}])
    assert "rtk" not in cli.expect_success("sync").stdout


def test_filter_on_enabled_plugin_is_reported(cli):
    cli.serve_model()
    cli.configure(packages=[{"source": "npm:pi-rewind-hook", "extensions": []}])
    assert "`packages` filters are not supported (`extensions`)" in cli.expect_success("-p", "go").stderr
    cli.expect_success("disable", "rewind")
    assert "not supported" not in cli.expect_success("-p", "go").stderr


def test_install_passes_http_proxy_to_git(cli):
    proxy = cli.serve_model().url
    cli.configure(httpProxy=proxy)
    fake_git = cli.write(cli.root / "bin/git", '#!/bin/sh\necho "proxy=$https_proxy" >&2\nexit 1\n')
    fake_git.chmod(0o755)
    cli.env = {name: value for name, value in cli.env.items() if not name.lower().endswith("_proxy")}
    cli.env["PATH"] = f"{fake_git.parent}:{cli.env['PATH']}"
    assert f"proxy={proxy}" in cli.expect_failure("install", f"git+{proxy}/plugin.git")


def test_branch_summary_prompt_can_be_skipped(cli):
    cli.configure(branchSummary={"skipPrompt": True})
    server = cli.serve_model(say("reply A"), say("reply B"))
    cli.expect_success("-ne", "-p", "first", "second")
    terminal = Terminal(cli, "-ne", "-c")
    terminal.submit("/tree")
    terminal.select_option("reply A")
    terminal.expect("Moved.")
    assert len(server.requests) == 2
