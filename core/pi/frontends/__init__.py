"""The front ends that drive a session: print, JSON, RPC and the interactive terminal. No lower layer imports them."""
