"""Runs an async scenario in a new `Harness`, without the `pi` fixture."""

import asyncio
import os
import tempfile
from pathlib import Path
from unittest import mock

from pi.testing import Harness


def run_in_harness(scenario):
    """Run `async def scenario(pi)` in a new `Harness`, so that the examples of a property test share no state."""

    async def run_scenario(harness):
        try:
            await scenario(harness)
        finally:
            await harness.close()
        harness.verify()

    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, HOME=f"{root}/home"):
        asyncio.run(run_scenario(Harness(Path(root))))
