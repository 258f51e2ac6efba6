"""Measures an install from the catalog, and start-up with 20 small plugins enabled or disabled."""

import contextlib
import time
from functools import partial

from benchmarks.common import compare_variants, create_temporary_cli, measure_prompt
from tests.support.packages import make_wheel

PLUGIN_NAMES = [f"small{index}" for index in range(20)]


def measure_install():
    with create_temporary_cli() as cli:
        start_time = time.perf_counter()
        cli.expect_success("install", "--offline", "context_view")
        return {"ms": (time.perf_counter() - start_time) * 1e3}


def measure_startup(cli):
    return {"ms": measure_prompt(cli).duration_ms}


def main():
    compare_variants("catalog install (under 1000)", {"offline": measure_install})
    with contextlib.ExitStack() as stack:
        baseline_cli = stack.enter_context(create_temporary_cli())
        enabled_cli = stack.enter_context(create_temporary_cli())
        disabled_cli = stack.enter_context(create_temporary_cli())
        for cli in (enabled_cli, disabled_cli):
            cli.expect_success("install", *(make_wheel(cli.root / "wheels", name) for name in PLUGIN_NAMES))
        disabled_cli.expect_success("disable", *PLUGIN_NAMES)
        measure_baseline = partial(measure_startup, baseline_cli)
        for title, cli in (("20 enabled (ratio 1.10)", enabled_cli), ("20 disabled (ratio 1.00)", disabled_cli)):
            compare_variants(title, {"none": measure_baseline, "20": partial(measure_startup, cli)}, run_count=31)


if __name__ == "__main__":
    main()
