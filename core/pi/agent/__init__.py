"""The loop, the tool pipeline and the session that plugins and front ends use. It does not depend on any front end."""
