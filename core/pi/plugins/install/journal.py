"""Journaled writes of `plugins.toml` and `plugins.lock`.

While the journal (`plugins.pending`) exists, `Manifest.read` takes both texts from it. A change is therefore in
effect from the moment its journal is written, and a failed write must remove the journal to leave the old state.
"""

import contextlib
from collections.abc import Callable, Iterable

from pi.config.manifest import JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, Manifest
from pi.utils.config_files import read_optional_text
from pi.utils.errors import PiError, describe_error
from pi.utils.files import atomic_write
from pi.utils.jsonio import encode_json


def write_manifests(pairs: Iterable[tuple[Manifest, Manifest]], warn: Callable[[str], None]) -> None:
    """Replace the files of each `(old, new)` pair, for all pairs or for none.

    Returns if the new manifests are in effect, and raises if the old ones are. If neither the write nor its rollback
    can complete, the journals keep the new manifests in effect, and `warn` receives the cause.
    """
    changed_pairs = []
    for old_manifest, new_manifest in pairs:
        if _get_texts(old_manifest) != _get_texts(new_manifest):
            _replay_journal(old_manifest)  # A rollback deletes the journal, so the files must hold the old state.
            changed_pairs.append((old_manifest, new_manifest))
        else:
            with contextlib.suppress(OSError, PiError):
                _replay_journal(old_manifest)
    old_manifests = [old_manifest for old_manifest, _ in changed_pairs]
    try:
        for _, new_manifest in changed_pairs:
            atomic_write(new_manifest.directory / JOURNAL_FILE, encode_json(_get_texts(new_manifest)))
    except BaseException:
        _delete_journals(old_manifests)
        raise
    try:
        for _, new_manifest in changed_pairs:
            _write_files(new_manifest)
        _delete_journals(old_manifests)
    except (OSError, PiError, KeyboardInterrupt) as error:
        if _roll_back(old_manifests):
            raise
        journals = ", ".join(str(new_manifest.directory / JOURNAL_FILE) for _, new_manifest in changed_pairs)
        warn(
            f"The change is in effect, but {MANIFEST_FILE} and {LOCK_FILE} may be outdated ({describe_error(error)}). "
            f"pi reads {journals} instead, so run `pi sync` before you edit or commit them."
        )


def _get_texts(manifest: Manifest) -> dict[str, str]:
    return {LOCK_FILE: manifest.lock_text, MANIFEST_FILE: manifest.text}


def _write_files(manifest: Manifest) -> None:
    """Write the files whose content differs. An empty text means that the file does not exist."""
    for name, text in _get_texts(manifest).items():
        path = manifest.directory / name
        if read_optional_text(path, strict=True) == text:
            continue
        if text or path.is_symlink():
            atomic_write(path, text)
        else:
            path.unlink()


def _delete_journals(manifests: list[Manifest]) -> None:
    for manifest in manifests:
        with contextlib.suppress(FileNotFoundError):
            (manifest.directory / JOURNAL_FILE).unlink()


def _replay_journal(manifest: Manifest) -> None:
    """Complete an earlier change that left its journal behind."""
    if (manifest.directory / JOURNAL_FILE).exists():
        _write_files(manifest)
        _delete_journals([manifest])


def _roll_back(old_manifests: list[Manifest]) -> bool:
    """Restore the old files and delete the journals. Return whether that succeeded."""
    if not all((manifest.directory / JOURNAL_FILE).exists() for manifest in old_manifests):
        return False  # Journal deletion has begun, so all new files are written.
    try:
        for manifest in old_manifests:
            _write_files(manifest)
        _delete_journals(old_manifests)
    except OSError, PiError:
        return False
    return True
