import pytest


@pytest.fixture
def memory_directory(pi):
    """Enable the plugin without its review, and return the directory of the memory files."""
    pi.use("memory")
    pi.configure(memory={"reviewEnabled": False})
    return pi.agent_dir / "pi-hermes-memory"
