"""Changes to a plugin set. A start whose set is already built imports nothing from this package."""
