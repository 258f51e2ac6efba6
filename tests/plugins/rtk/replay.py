"""Replays recorded output from a fake program of the same name, so that the real `bash` tool runs the real command."""

import json
import os
import re
import shlex

from tests.support.programs import DATA_DIRECTORY

RUNS = json.loads((DATA_DIRECTORY / "rtk" / "runs.json").read_text())
TYPICAL_OUTPUT_PATH = (
    "/home/dev/.pi/agent/sessions/--home-dev-shop--/"
    "2026-01-01T00-00-00-000Z_00000000-0000-7000-8000-000000000000.data/rtk/00000000.txt"
)


def read_recording(name):
    return (DATA_DIRECTORY / "rtk" / f"{name}.txt").read_bytes().decode()


def install_fake_program(directory, program, output, exit_code=0):
    """Create `program` in `directory`. It prints `output` and exits with `exit_code`; a negative one is a signal."""
    directory.mkdir(exist_ok=True)
    output_path = directory / f"{program}.txt"
    output_path.write_bytes(output.encode())
    exit_command = f"kill {exit_code} $$" if exit_code < 0 else f"exit {exit_code}"
    (directory / program).write_text(f"#!/bin/sh\ncat {shlex.quote(str(output_path))}\n{exit_command}\n")
    (directory / program).chmod(0o755)


def prepend_to_path(directory):
    return f"{directory}{os.pathsep}{os.environ['PATH']}"


def measure_size(text):
    """Return the bytes of `text` with `TYPICAL_OUTPUT_PATH` in its note, because temporary paths vary in length."""
    return len(re.sub(r"(?<=Full output: )[^\]]+", TYPICAL_OUTPUT_PATH, text).encode())
