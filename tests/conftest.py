import pytest
from hypothesis import HealthCheck, settings

from tests.support.cli import Cli
from tests.support.llama import run_llama_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path):
    """Yield a `Cli`, which runs `pi` as a subprocess with a temporary home and project."""
    with Cli(tmp_path / "cli") as runner:
        yield runner


@pytest.fixture(scope="session")
def llama():
    """Yield the base URL of a real `llama-server` with a small model and a context window of 2048 tokens."""
    with run_llama_server() as url:
        yield url
