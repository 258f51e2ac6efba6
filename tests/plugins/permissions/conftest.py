import pi_permissions
import pytest

from tests.plugins.permissions.support import mock_shell, populate_project


@pytest.fixture
def pi(pi):
    populate_project(pi)
    pi.use(pi_permissions, mock_shell)
    return pi


@pytest.fixture
def cli(cli):
    populate_project(cli)
    return cli
