"""Per-session services: gates, events, masking, tasks, processes and directories."""
