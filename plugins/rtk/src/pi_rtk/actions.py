"""The actions of `/rtk`. Separate from `pi_rtk.command`, so that registering the command does not import it."""

ACTIONS = ("show", "stats", "clear-stats", "path", "verify", "reset")
