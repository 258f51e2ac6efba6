"""Tool definitions and the tool execution pipeline."""
