"""Environment variables that keep a shell command from waiting for an editor, a pager or a credential prompt."""

import os
from collections.abc import Mapping
lazy import shlex

_EDITOR_VARIABLES = (
    "EDITOR",
    "VISUAL",
    "GIT_EDITOR",
    "GIT_SEQUENCE_EDITOR",
    "GH_EDITOR",
    "HGEDITOR",
    "JJ_EDITOR",
    "KUBE_EDITOR",
    "SVN_EDITOR",
)
_PAGER_VARIABLES = ("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER")
_ASKPASS_VARIABLES = ("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS")
_NO_OP_EDITORS = ("true", ":", "/bin/true", "/usr/bin/true")


def disable_prompts(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `environment` whose editors and askpass programs are the scripts of this package."""
    directory = os.path.dirname(__file__)
    editor = shlex.join(["/bin/sh", os.path.join(directory, "pi-editor.sh")])
    result = dict(environment)
    for name in _EDITOR_VARIABLES:
        if result.get(name) not in _NO_OP_EDITORS:
            result[name] = editor
    result |= dict.fromkeys(_PAGER_VARIABLES, "cat")
    result |= dict.fromkeys(_ASKPASS_VARIABLES, os.path.join(directory, "pi-askpass.sh"))
    result |= {
        "SSH_ASKPASS_REQUIRE": "force",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_MERGE_AUTOEDIT": "no",
        "GCM_INTERACTIVE": "never",
    }
    result.pop("GPG_TTY", None)  # With it, pinentry opens the terminal that pi is drawing on.
    return result
