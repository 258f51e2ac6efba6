"""Plugin sets: selection, installation and loading."""
