"""The built-in subcommands of `pi`. The docstring of each command is its `--help` text."""
