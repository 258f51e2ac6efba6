"""Layered settings, project trust, plugin manifests and resource discovery."""
