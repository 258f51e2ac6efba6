import pi_goal
import pytest


@pytest.fixture
def pi(pi):
    pi.use(pi_goal)
    return pi
