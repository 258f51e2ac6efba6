"""The pytest plugin: the `pi` fixture, and running the `async def` tests that use it."""

import inspect
import os
from annotationlib import Format
from pathlib import Path
lazy import asyncio

import pytest

lazy from pi.testing.harness import Harness


@pytest.fixture
def pi(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Harness:
    """Return a `Harness`. `HOME` and the working directory are temporary directories, and no API key is set."""
    harness = Harness(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PI_", "XDG_")) or name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(harness.home))
    monkeypatch.chdir(harness.project)
    return harness


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an `async def` test that uses the `pi` fixture, then close and verify its harness."""
    test_function = pyfuncitem.obj
    if "pi" not in pyfuncitem.funcargs or not inspect.iscoroutinefunction(test_function):
        return None
    if not isinstance(harness := pyfuncitem.funcargs["pi"], Harness):
        return None

    async def run_test() -> None:
        parameters = inspect.signature(test_function, annotation_format=Format.FORWARDREF).parameters
        try:
            await test_function(**{name: value for name, value in pyfuncitem.funcargs.items() if name in parameters})
        finally:
            await harness.close()
        harness.verify()

    asyncio.run(run_test())
    return True
