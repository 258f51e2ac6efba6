"""Agent definitions: loading their files, merging overrides, and validating the resulting roles."""
