"""The start-up cost of the providers, and the streaming speed of each wire format relative to Chat Completions."""

import asyncio
import resource
import statistics
import time

from benchmarks.common import create_temporary_cli
from pi import Host, HostOptions, Workspace
from pi.testing import Reply, call, say
from tests.providers.streams import STREAM_BUILDERS
from tests.providers.vendor import VendorServer, write_provider_config

RUN_COUNT = 5
DELTA_COUNT = 50_000
TURN_COUNT = 100
PROVIDER_PLUGINS = ("openai_responses", "anthropic_messages", "google_generative_ai", "presets")
BASELINE_API = "openai-completions"


def _get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_prompt(cli, vendor, api, script, *flags):
    """Return the wall-clock and CPU milliseconds of one prompt."""
    vendor.script[:] = script
    vendor.requests.clear()
    start_time = time.perf_counter()
    start_cpu_seconds = _get_child_cpu_seconds()
    cli.expect_success("--offline", "--model", f"{api}/m", *flags, "-p", "go")
    if vendor.script:
        raise SystemExit(f"{api} stopped early.")
    return (time.perf_counter() - start_time) * 1e3, (_get_child_cpu_seconds() - start_cpu_seconds) * 1e3


def print_comparison(title, variants, target, run_count=RUN_COUNT):
    """Print each variant's median times, and their ratios to the first variant's."""
    samples = [{name: measure() for name, measure in variants.items()} for _ in range(run_count)]
    medians = {
        name: [statistics.median(sample[name][index] for sample in samples) for index in (0, 1)] for name in variants
    }
    baseline_wall, baseline_cpu = next(iter(medians.values()))
    print(f"{title} (target: {target})")
    for name, (wall, cpu) in medians.items():
        print(
            f"  {name:26} {wall:7.0f} ms {wall / baseline_wall:5.2f}x   CPU {cpu:7.0f} ms {cpu / baseline_cpu:5.2f}x",
            flush=True,
        )


async def measure_catalog_load(cli):
    async with await Host.start(Workspace(cli.project, cli.agent_dir), HostOptions(installed=False)) as host:
        start_time = time.process_time()
        model_count = len(host.models.catalog.models)
        elapsed_ms = (time.process_time() - start_time) * 1e3
        print(f"reading all {model_count} models, which a start does not: {elapsed_ms:.1f} ms")


def main():
    with create_temporary_cli() as cli, VendorServer() as vendor:
        write_provider_config(
            cli, **{api: vendor.build_provider_config(api, contextWindow=10_000_000) for api in STREAM_BUILDERS}
        )

        def measure_startup(disabled_plugins):
            cli.configure(extensions=[f"-builtin:{name}" for name in disabled_plugins])
            return measure_prompt(cli, vendor, BASELINE_API, [], "-ne")

        variants = {
            "without the providers": lambda: measure_startup(PROVIDER_PLUGINS),
            "with them": lambda: measure_startup(()),
        }
        print_comparison("one prompt", variants, "1.00x", run_count=21)
        asyncio.run(measure_catalog_load(cli))
        cli.expect_success("install", "codex")

        def build_format_variants(script):
            scripts = {
                api: [STREAM_BUILDERS[api](reply, turn) for turn, reply in enumerate(script)] for api in STREAM_BUILDERS
            }
            return {api: lambda api=api: measure_prompt(cli, vendor, api, scripts[api]) for api in STREAM_BUILDERS}

        print_comparison(
            f"a stream of {DELTA_COUNT} deltas", build_format_variants([Reply(["word "] * DELTA_COUNT)]), "1.5x"
        )
        cli.write("file.txt", "A line of some forty characters, or so.\n" * 100)
        turn = say("Next.", thinking="Hmm. " * 50) + call("read", path="file.txt")
        print_comparison(f"{TURN_COUNT} tool turns", build_format_variants([turn] * TURN_COUNT), "1.5x", run_count=3)


if __name__ == "__main__":
    main()
