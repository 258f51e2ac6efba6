"""The interactive terminal front end. It renders below the transcript and never uses the alternate screen.

`screen` owns the terminal, and `view` lays out its components: `transcript`, `editor`, `dialogs` and `footer`.
`controller` connects the view to a session, `actions` handles the key bindings, `commands` is the plugin that supplies
the slash commands, and `main` wires them together.
"""
