"""Cached loading of the TOML files in `data/`."""

from functools import cache
from pathlib import Path
from typing import Any

from pi.utils import read_config_file

DATA_DIRECTORY = Path(__file__).with_name("data")


@cache
def load_data_file(name: str) -> dict[str, Any]:
    """Return the content of `data/NAME.toml`, which is parsed on the first call."""
    return read_config_file(DATA_DIRECTORY / f"{name}.toml")
