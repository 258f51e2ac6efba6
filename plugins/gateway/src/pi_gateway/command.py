"""The `pi serve` command."""

import os

import click

from pi import Host, PiError, Workspace
from pi.subcommand import StderrUI, echo, with_workspace
from pi_gateway.app import create_app
from pi_gateway.chat import ChatEndpoint
from pi_gateway.envelope import EnvelopeCodec
from pi_gateway.middleware import build_middleware
from pi_gateway.model_catalog import ServedModelCatalog
from pi_gateway.server import BindAddress, open_listener, serve_until_cancelled
from pi_gateway.settings import GatewaySettings


@click.command()
@click.option("--host", "host_name", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8081, show_default=True, help="0 takes a free one.")
@click.option("--provider", metavar="ID", help="Serve this provider alone, with bare model IDs.")
@click.option("--token-env", metavar="NAME", help="The environment variable with the token that clients must send.")
@with_workspace
async def serve(workspace: Workspace, host_name: str, port: int, provider: str | None, token_env: str | None) -> None:
    """Serve pi's models through an OpenAI-compatible Chat Completions API."""
    token = None if token_env is None else _read_token(token_env)
    address = BindAddress.resolve(host_name, port)
    if not (token or address.is_loopback):
        raise PiError(f"Other machines can reach {address.host}, so it needs a token. Add --token-env NAME.")
    async with await Host.start(workspace, ui=StderrUI()) as host:
        settings = host.settings.read("gateway", GatewaySettings)
        catalog = await ServedModelCatalog.open(host, provider)
        envelope_codec = EnvelopeCodec.load(workspace.agent_dir / "gateway" / "envelope-key.json")
        chat_endpoint = ChatEndpoint(host, catalog, envelope_codec, settings.max_concurrent)
        app = create_app(catalog, chat_endpoint, build_middleware(address, token, settings.allowed_origins))
        with open_listener(address) as listener:
            echo(f"Serving on http://{address.host}:{listener.getsockname()[1]}/v1")
            await serve_until_cancelled(app, listener, chat_endpoint.stop)


def _read_token(variable_name: str) -> str:
    token = os.environ.get(variable_name, "").strip()
    if not token:
        # The message omits `variable_name`, because users sometimes pass the token itself.
        raise PiError("The variable that --token-env names is unset or empty. Export a token in it.")
    return token
