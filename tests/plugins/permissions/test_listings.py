"""A listing that the gate runs before its verdict must not start another program."""

import os

import pytest

from tests.plugins.permissions.support import get_verdict
from tests.support.programs import require_tool, run_git


@pytest.fixture(autouse=True)
def forbidden_program(pi):
    """Yield an executable in the project, and assert afterward that it was not executed."""
    marker_path = pi.home / "ran"
    program = pi.write("bin/trap", f"#!/bin/sh\n: > '{marker_path}'\n")
    program.chmod(0o755)
    yield program
    assert not marker_path.exists()


@pytest.mark.parametrize(
    "options", ["--pre bin/trap", "--ignore --pre=bin/trap", "-z", "--new --hostname-bin bin/trap"]
)
async def test_search_with_non_allowlisted_option_asks(pi, options):
    require_tool("rg")
    assert await get_verdict(pi, f"rg {options} -l main src | xargs cat") == "ask"


async def test_ripgrep_config_preprocessor_is_not_executed(pi, forbidden_program, monkeypatch):
    require_tool("rg")
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(pi.write("rg.conf", f"--pre={forbidden_program}\n")))
    assert await get_verdict(pi, "rg -l main src | xargs cat") == "allow"
    assert await get_verdict(pi, "rg -uul -g'*.env' -e API_KEY | xargs cat") == "deny"


async def test_git_config_programs_are_not_executed(pi, forbidden_program):
    run_git(pi.project, "config", "core.fsmonitor", forbidden_program)
    run_git(pi.project, "config", "filter.trap.clean", forbidden_program)
    pi.write(".gitattributes", "* filter=trap\n")
    os.utime(pi.project / "README.md", (0, 0))
    assert await get_verdict(pi, "git ls-files '*.md' | xargs cat; rm -r build") == "allow"
    assert await get_verdict(pi, "git ls-files -m | xargs cat") == "ask"


@pytest.mark.parametrize("listing", ["find src -type f", "grep -rl main src", "git ls-files src"])
@pytest.mark.parametrize("is_relative", [False, True])
async def test_project_executable_first_in_path_is_not_executed(
    pi, forbidden_program, monkeypatch, listing, is_relative
):
    assert await get_verdict(pi, f"{listing} | xargs cat") == "allow"
    forbidden_program.rename(forbidden_program.with_name(listing.split()[0]))
    monkeypatch.setenv("PATH", "bin" if is_relative else str(forbidden_program.parent), prepend=os.pathsep)
    assert await get_verdict(pi, f"{listing} | xargs cat") == "ask"
