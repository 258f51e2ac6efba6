"""The exception that ends the analysis of a command."""


class AnalysisLimitError(Exception):
    """The command exceeds a size, nesting or time limit, which the message names."""
