import pytest

from tests.plugins.gateway.serving import GatewayProcess, UpstreamServer, install_gateway
from tests.support.cli import Cli


@pytest.fixture(scope="session")
def shared_upstream():
    with UpstreamServer() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset()
    return shared_upstream


@pytest.fixture(scope="session")
def shared_gateway(tmp_path_factory, shared_upstream):
    reasoning_model = {"id": "thinker", "reasoning": True}
    build_provider = shared_upstream.build_provider_config
    with Cli(tmp_path_factory.mktemp("gateway")) as cli:
        install_gateway(
            cli,
            up=build_provider(
                {"id": "m1"}, reasoning_model | {"thinkingLevelMap": {"minimal": "low"}}, {"id": "org/model:high"}
            ),
            responses=build_provider(reasoning_model, api="openai-responses"),
            claude=build_provider(reasoning_model, api="anthropic-messages"),
            gemini=build_provider({"id": "gemini-3-pro", "reasoning": True}, api="google-generative-ai"),
            keyless=build_provider({"id": "m1"}, apiKey="$UNSET_KEY"),
        )
        cli.configure(defaultThinkingLevel="low", thinkingBudgets={"high": 5000})
        gateway = GatewayProcess(cli)
        yield gateway
        assert "Traceback" not in gateway.stop()


@pytest.fixture
def gateway(shared_gateway, upstream):
    """Return the process that is shared by all tests that need no custom flags or settings."""
    return shared_gateway


@pytest.fixture
def start_gateway(cli, upstream):
    """Return a function that starts a separate gateway process for this test."""
    install_gateway(
        cli, up=upstream.build_provider_config({"id": "m1"}), other=upstream.build_provider_config({"id": "m2"})
    )
    return lambda *arguments, **options: GatewayProcess(cli, *arguments, **options)
