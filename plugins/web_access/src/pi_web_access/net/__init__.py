"""The HTTP client, and the policy that restricts which addresses it connects to."""
