"""The snapshot format: a parentless commit whose message holds the metadata that a tree cannot store."""

import json
from typing import Literal

import msgspec
from msgspec import Struct, field

from pi import PiError
from pi.utils import check_format_version
from pi_worktree.file_filter import OmittedPaths

FORMAT_VERSION = 1
SUBJECT = "pi snapshot"


class Notes(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The metadata of a snapshot, stored as JSON in its commit message."""

    version: int = field(name="v")
    omitted: OmittedPaths = field(default_factory=dict, name="leftOut")
    ignore_files: dict[str, str] = {}
    """The text of each directory's `.gitignore`, which may itself be ignored."""
    excludes: str = ""
    """The ignore rules from outside the work tree."""
    absent: list[str] = []
    """Paths that did not exist, regardless of the ignore rules."""
    modes: dict[str, int] = {}
    """The modes of private files and directories, and any others that the caller adds."""

    def encode_message(self) -> bytes:
        # The standard library's encoder preserves the surrogates of names that are not UTF-8.
        return f"{SUBJECT}\n\n{json.dumps(msgspec.to_builtins(self), indent=1, sort_keys=True)}\n".encode()


class Snapshot(Struct, frozen=True):
    """The commit id, tree id and metadata of one work tree state."""

    commit: str
    tree: str
    notes: Notes

    @classmethod
    def parse(cls, commit: str, text: str) -> Snapshot:
        """Parse `text`, the output of `git cat-file commit`. Raise `PiError` if it is not a supported snapshot."""
        try:
            notes = msgspec.convert(json.loads(text.partition(f"\n\n{SUBJECT}\n\n")[2]), Notes)
        except ValueError:
            raise PiError(f"The commit {commit} is not a snapshot.") from None
        check_format_version(f"The snapshot {commit}", notes.version, FORMAT_VERSION)
        return cls(commit, text.split(maxsplit=2)[1], notes)


class Blob(Struct, frozen=True, gc=False):
    """The mode and object id of a file in a tree."""

    mode: str
    """The Git mode: `100644`, `100755`, or `120000` for a symlink."""
    id: str


class Change(Struct, frozen=True, gc=False):
    """A file that differs between two trees. `old` or `new` is `None` if that tree lacks it."""

    path: str
    old: Blob | None
    new: Blob | None

    @property
    def kind(self) -> Literal["added", "changed", "deleted"]:
        if self.old is None:
            return "added"
        return "deleted" if self.new is None else "changed"

    @classmethod
    def parse(cls, details: str, path: str) -> Change:
        """Parse one record of `git diff-tree -z`."""
        old_mode, new_mode, old_id, new_id, status = details[1:].split()
        old = None if status == "A" else Blob(old_mode, old_id)
        new = None if status == "D" else Blob(new_mode, new_id)
        return cls(path, old, new)
