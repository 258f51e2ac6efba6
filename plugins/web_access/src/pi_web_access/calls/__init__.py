"""The tool implementations. Each module is imported when its tool is first called."""
