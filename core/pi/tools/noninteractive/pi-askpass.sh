#!/bin/sh
# The askpass program of every shell command. $1 is the prompt.

# ssh also runs this program for notifications, such as a request to touch a security key.
[ "$SSH_ASKPASS_PROMPT" = none ] && exit 0

printf 'pi: cannot answer the prompt "%s": this shell is not interactive.\n' "$1" >&2
echo 'Ask the user to run the command in their own terminal, or to set up a credential helper or ssh-agent.' >&2
exit 1
