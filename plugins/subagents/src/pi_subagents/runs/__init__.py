"""Runs: launching and controlling children, and delivering their reports to the parent."""
