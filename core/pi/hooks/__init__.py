"""Plugin registration and hook dispatch. No other package uses pluggy."""
