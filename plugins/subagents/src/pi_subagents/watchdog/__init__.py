"""The watchdog: a second model that reviews a session's work."""
