import pytest

from tests.plugins.rtk.replay import install_fake_program, prepend_to_path


@pytest.fixture
def replay(pi, tmp_path, monkeypatch):
    """Return a function that runs `command` through the `bash` tool, with a fake program that prints `output`."""
    pi.use("rtk")
    monkeypatch.setenv("PATH", prepend_to_path(tmp_path / "bin"))

    async def replay_command(command, output, exit_code=0, program=None):
        install_fake_program(tmp_path / "bin", program or command.split()[0], output, exit_code)
        return await pi.call("bash", command=command)

    return replay_command
