"""`pi --mode rpc`: commands on stdin; responses, events and dialogs on stdout."""
