"""The entry point of `python -m pi`."""

from pi.cli import main

main()
