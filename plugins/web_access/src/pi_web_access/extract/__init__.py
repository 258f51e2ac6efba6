"""Conversion of HTML and PDF to Markdown. `pool` runs in the pi process, and the parsers in child processes."""
