"""A restore reapplies the modes of paths that were private at the checkpoint."""

import os

import pytest


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize("large_tree", [False, True])
async def test_deleted_files_and_directories_are_restored_with_their_private_modes(project, monkeypatch, large_tree):
    if large_tree:
        monkeypatch.setattr("pi_worktree.modes.SMALL_TREE_FILES", 0)
    modes = {"a.txt": 0o600, "keys/id": 0o400, "keys/run": 0o750, "plain": 0o644, "later": 0o644, "opened": 0o600}
    for name, mode in modes.items():
        project.write(name, name).chmod(mode)
    await project.run_shell("chmod 700 keys; chmod 600 later; chmod 644 opened")
    before = project.files
    await project.run_shell("rm -r *")
    await project.restore(2)
    assert project.files == before
    assert (project.root / "keys").stat().st_mode & 0o777 == 0o700


async def test_mode_only_change_of_a_tracked_file_is_captured(project):
    await project.run_shell("chmod 600 a.txt")
    await project.run_shell("rm a.txt; ln -s nowhere a.txt")
    await project.restore(2)
    assert project.files == {"a.txt": (b"one\n", 0o600)}


async def test_private_content_is_not_restored_into_a_world_readable_file(project):
    project.write("a.txt", "secret").chmod(0o600)
    await project.run_shell("rm a.txt; echo blank > a.txt")
    await project.restore()
    assert project.files == {"a.txt": (b"secret", 0o600)}
    await project.undo()
    assert project.files == {"a.txt": (b"blank\n", 0o644)}
