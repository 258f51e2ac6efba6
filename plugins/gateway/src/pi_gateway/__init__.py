"""An OpenAI-compatible API over pi's providers."""

from pi import hookimpl
from pi_gateway.settings import GatewaySettings


@hookimpl
def pi_settings() -> dict[str, type]:
    return {"gateway": GatewaySettings}
