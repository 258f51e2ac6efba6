# The editor of every shell command. Usage: pi-editor.sh FILE
#
# Runs the editor that the command itself selected, accepts the message that Git prepared for a resumed operation,
# and otherwise exits with 1.

# Replace this process with the editor $1, unless it is empty or this script.
delegate() {
    case $1 in '' | *pi-editor.sh*) return ;; esac
    editor=$1
    shift
    exec /bin/sh -c "$editor \"\$@\"" "$editor" "$@"
}

# Print the Git setting $1 if it comes from `git -c` or is a no-op. Any other value may be an interactive editor.
get_git_editor() {
    value=$(git config --get "$1")
    case $value in true | :) echo "$value" && return ;; esac
    case $(git config --show-scope --get "$1" 2>/dev/null) in command*) printf '%s\n' "$value" ;; esac
}

# Succeed if the commit message in the Git directory $1 is complete without editing.
is_message_prepared() {
    if [ -d "$1/rebase-merge" ]; then
        case $(tail -n 1 "$1/rebase-merge/done" 2>/dev/null) in 'reword '* | 'r '* | 'fixup -c '* | 'f -c '*) return 1 ;; esac
        case $GIT_REFLOG_ACTION in rebase* | pull*) return 0 ;; esac
    fi
    [ -f "$1/MERGE_HEAD" ] || [ -f "$1/CHERRY_PICK_HEAD" ] || [ -f "$1/REVERT_HEAD" ]
}

advice='Pass the text in an option or on standard input, or change the file with the edit tool.'
case $1 in
*/git-rebase-todo)
    delegate "$(get_git_editor sequence.editor)" "$@"
    advice="Set a non-interactive editor for the todo list, as in GIT_SEQUENCE_EDITOR=\"sed -i.bak '2s/^pick/fixup/'\" \
git rebase -i BASE, or GIT_SEQUENCE_EDITOR=true to accept it unchanged."
    ;;
*_EDITMSG | *MERGE_MSG)
    advice='Pass the message with -m or -F, or keep the existing one with --no-edit or GIT_EDITOR=true.'
    ;;
esac

# Git exports GIT_EXEC_PATH to its child processes.
if [ -n "$GIT_EXEC_PATH" ]; then
    delegate "$GIT_EDITOR" "$@"
    delegate "$(get_git_editor core.editor)" "$@"
fi
delegate "$VISUAL" "$@"
delegate "$EDITOR" "$@"

case $1 in */COMMIT_EDITMSG) is_message_prepared "${1%/*}" && exit 0 ;; esac

printf 'pi: cannot open an editor: this shell is not interactive.\n%s\n' "$advice" >&2
exit 1
