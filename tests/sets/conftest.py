import pytest

from tests.support.packages import PackageIndex


@pytest.fixture
def index(cli):
    """Start a loopback package index, and make it the only index that pi uses."""
    server = cli.enter_context(PackageIndex(cli.root / "index"))
    cli.env = {name: value for name, value in cli.env.items() if not name.startswith(("PIP_", "UV_"))}
    cli.env |= {"UV_DEFAULT_INDEX": server.url, "UV_CACHE_DIR": str(cli.root / "cache"), "UV_HTTP_RETRIES": "0"}
    return server


@pytest.fixture
def load_tools(cli, index):
    """Return a function that runs a prompt and returns the version of each test plugin's tool, by tool name.

    The function's `stderr` attribute holds the stderr of its last run.
    """

    def run_prompt(*flags, target_cli=cli, **options):
        server = target_cli.serve_model()
        run_prompt.stderr = target_cli.expect_success(*flags, "-p", "go", **options).stderr
        tools = [tool["function"] for tool in server.requests[0]["tools"]]
        return {tool["name"]: tool["description"] for tool in tools if tool["description"][:1].isdigit()}

    return run_prompt
