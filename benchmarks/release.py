"""Compares the checkout with pi 1.0.0 in alternating runs. A ratio above 1 means that the checkout is better.

    .venv/bin/python -m benchmarks.release [SCENARIO...]

Both run with the default plugins, in a committed repository of 200 files.
"""

import contextlib
import sys
from functools import partial

from benchmarks.common import PI_COMMAND, compare_variants, create_temporary_cli
from benchmarks.race import SCENARIOS, measure_startup, measure_turns
from pi.testing import call
from tests.support.programs import TOOLS_DIRECTORY, commit_all

RELEASE_COMMAND = (str(TOOLS_DIRECTORY / "bin" / "pi-1.0"),)
FILE_COUNT = 200
EDIT_COUNT = 50


def measure_edits(cli):
    """Measure turns that each change one line of a file."""
    cli.write("counter.txt", "value 0\n")
    edits = [
        call("edit", path="counter.txt", oldText=f"value {index}\n", newText=f"value {index + 1}\n")
        for index in range(EDIT_COUNT)
    ]
    return measure_turns(cli, edits, "Made 1 edit")


def main(*scenario_names):
    scenarios = SCENARIOS | {"edit": measure_edits}
    with contextlib.ExitStack() as stack:
        clis = {
            "checkout": stack.enter_context(create_temporary_cli(PI_COMMAND)),
            "1.0.0": stack.enter_context(create_temporary_cli(RELEASE_COMMAND)),
        }
        for cli in clis.values():
            for index in range(FILE_COUNT):
                cli.write(f"src/module_{index}.py", f"value = {index}\n")
            commit_all(cli.project)
            measure_startup(cli)  # Warm the caches, so that no measured launch is the first.
        for name in scenario_names or scenarios:
            variants = {version: partial(scenarios[name], cli) for version, cli in clis.items()}
            compare_variants(name, variants, run_count=11)


if __name__ == "__main__":
    main(*sys.argv[1:])
