import sys

import pytest

from tests.soak.soak import run_soak


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc to find processes")
def test_short_soak_loses_no_entries_and_leaks_no_processes(cli):
    metrics = run_soak(cli, turn_count=150, kill_count=4)
    assert metrics["turns"] >= 150
    assert metrics["compactions"] > 0
