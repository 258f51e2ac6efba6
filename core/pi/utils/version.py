"""The version of pi. The build reads it from this file."""

__version__ = "1.1.0"
"""The version of pi."""
