"""Search providers, and fallback between them."""
