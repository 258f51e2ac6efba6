"""Background runs: the runner process and its connection to the parent."""
