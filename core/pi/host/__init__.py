"""The facades `Host`, `Session` and `Context`, which wire the components together, and the hook specifications."""
