"""A restore reproduces included files byte for byte, and undo recovers everything that it replaced."""

import os
import shutil

import pytest

from tests.plugins.rewind.project import Project, create_deny_hook, read_files, read_stored_content, read_user_git_state
from tests.support.programs import commit_all, run_git


async def assert_round_trip(project, command):
    """Assert that restore yields the files before `command`, undo those after it, and a second undo redoes it."""
    before = project.files
    git_state = read_user_git_state(project.root)
    await project.run_shell(command)
    after = project.files
    assert after != before
    await project.restore()
    assert project.files == before
    await project.undo()
    assert project.files == after
    await project.undo()
    assert project.files == before
    assert read_user_git_state(project.root) == git_state


@pytest.mark.parametrize("command", ["echo changed > x.env", "rm x.env"])
async def test_tracked_file_is_included_despite_an_ignore_rule(project, command):
    project.write(".gitignore", "*.env\n")
    project.write("x.env", "staged")
    project.git("add", "-f", "x.env")
    project.write("x.env", "at the checkpoint")
    await assert_round_trip(project, command)


@pytest.mark.parametrize(
    ("setting", "attributes"),
    [("true", ""), ("input", "* text=auto\n"), ("false", "* text eol=crlf ident working-tree-encoding=UTF-16\n")],
)
async def test_line_endings_and_encodings_are_not_converted(project, setting, attributes):
    project.git("config", "core.autocrlf", setting)
    project.write(".gitattributes", attributes)
    project.write("a.txt", b"one\r\ntwo\nthree\r$Id: 1 $\r\n")
    await assert_round_trip(project, r"printf 'x\r\ny\n' > a.txt")


async def test_clean_filter_is_not_run(project):
    project.write(".gitattributes", "*.ipynb filter=strip\n")
    project.write("n.ipynb", "code\noutput 1\n")
    project.git("config", "filter.strip.clean", "touch ../ran; grep -v output")
    commit_all(project.root)
    (project.root.parent / "ran").unlink()
    await assert_round_trip(project, "echo output 2 >> n.ipynb")
    assert not project.has_path("../ran")


@pytest.mark.parametrize("rule_file", [".gitignore", ".git/info/exclude", "../home/.config/git/ignore"])
async def test_file_ignored_at_the_checkpoint_is_not_deleted(project, rule_file):
    project.write(rule_file, b"\xef\xbb\xbf.env\r\n")
    project.write(".env", "secret")
    await project.run_shell(f"rm {rule_file}; echo two > a.txt")
    assert ".env (ignored at the checkpoint)" in await project.restore()
    assert project.read(".env") == "secret"
    assert project.read("a.txt") == "one\n"


async def test_directory_ignored_by_its_own_gitignore_is_not_deleted(project):
    await project.run_shell("mkdir -p .venv/lib; echo '*' > .venv/.gitignore; echo x > .venv/lib/x.py")
    await project.run_shell("rm .venv/.gitignore; echo two > a.txt")
    await project.restore(2)
    assert project.read(".venv/lib/x.py") == "x\n"
    assert project.read("a.txt") == "one\n"


async def test_undo_recovers_an_edit_to_a_newly_ignored_file(project):
    project.write("notes.txt", "draft")
    await assert_round_trip(project, "echo precious > notes.txt; echo notes.txt > .gitignore")


async def test_undo_removes_a_restored_file_that_is_ignored(project):
    project.write("notes.txt", "draft")
    await assert_round_trip(project, "rm notes.txt; echo notes.txt >> .git/info/exclude")


async def test_newly_ignored_file_is_no_longer_stored(project):
    project.write("cache/data", "old")
    await project.run_shell("echo '*' > cache/.gitignore; echo hunter2 > cache/data")
    assert "hunter2" not in read_stored_content(project.root)
    assert "cache" not in project.git("ls-tree", project.read_records()[-1]["commit"])


async def test_repository_cloned_after_the_checkpoint_is_skipped_and_reported(project):
    await project.run_shell("git clone -q . vendor/lib; echo two > a.txt")
    clone = read_files(project.root / "vendor")
    assert "vendor/lib (a nested repository)" in await project.restore()
    assert read_files(project.root / "vendor") == clone
    assert project.read("a.txt") == "one\n"


async def test_included_directory_that_became_a_repository_is_skipped(project):
    project.write("lib/x", "old")
    await project.run_shell("git init -q lib; echo new > lib/x; echo new > lib/y")
    assert "lib (a nested repository)" in await project.restore()
    assert project.read("lib/x") == "new\n"
    assert project.read("lib/y") == "new\n"


async def test_files_of_a_former_repository_are_not_deleted(project):
    project.write("lib/x", "kept")
    project.git("init", "-q", "lib")
    await project.run_shell("rm -rf lib/.git; echo two > a.txt")
    assert "lib/x" in project.git("ls-tree", "-r", project.read_records()[-1]["commit"])
    await project.restore()
    assert project.read("lib/x") == "kept"


async def test_nested_repository_without_commits_is_reported_once(project):
    project.git("init", "-q", "empty")
    await assert_round_trip(project, "echo two > a.txt")
    assert [notice for notice in project.ui.notices if "empty" in notice] == [
        "Checkpoints omit:\n  empty (a nested repository)"
    ]
    assert '"empty": "repository"' in project.git("cat-file", "commit", project.read_records()[0]["commit"])


async def test_submodule_is_omitted(project, tmp_path):
    submodule_source = tmp_path / "other"
    submodule_source.mkdir()
    (submodule_source / "x").write_text("old")
    commit_all(submodule_source)
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", submodule_source, "sub")
    await project.run_shell("echo new > sub/x; echo two > a.txt")
    await project.restore()
    assert project.read("sub/x") == "new\n"
    assert project.read("a.txt") == "one\n"


async def test_session_in_a_subdirectory_restores_the_entire_work_tree(project):
    (project.root / "deep").mkdir()
    await project.pi.open(cwd=project.root / "deep")
    await assert_round_trip(project, "echo two > ../a.txt; echo x > new")
    assert project.has_path("deep"), "it is the session's working directory"


async def test_symlink_that_replaced_a_directory_is_not_followed(project, tmp_path):
    project.write("docs/guide", "ours")
    external_directory = tmp_path / "outside"
    external_directory.mkdir()
    (external_directory / "guide").write_text("theirs")
    before = read_files(external_directory)
    await assert_round_trip(project, f"rm -r docs; ln -s {external_directory} docs")
    assert read_files(external_directory) == before


async def test_unchanged_file_keeps_its_mode_mtime_and_inode(project):
    key_file = project.write("key", "k")
    key_file.chmod(0o600)
    before = key_file.stat()
    await assert_round_trip(project, "echo two > a.txt")
    assert key_file.stat().st_mode == 0o100600
    assert key_file.stat().st_mtime_ns == before.st_mtime_ns
    assert key_file.stat().st_ino == before.st_ino


@pytest.mark.parametrize(
    "command",
    [
        "mkdir -p new/deep; echo x > new/deep/made",
        "(umask 077; echo x > private)",
        "chmod +x a.txt",
        "rm a.txt; ln -s nowhere a.txt",
        "rm a.txt; mkdir -p a.txt/empty; echo x > a.txt/inside",
        "mv a.txt A.TXT",
        ": > a.txt",
        "cp -p a.txt ../ref; echo ONE > a.txt; touch -r ../ref a.txt",
    ],
)
async def test_shell_command_changes_are_reverted(project, command):
    await assert_round_trip(project, command)
    assert sorted(os.listdir(project.root)) == [".git", "a.txt"]


async def test_undo_restores_the_mode_of_a_private_directory(project):
    await project.run_shell("mkdir -m 700 keys; echo x > keys/k")
    await project.restore()
    await project.undo()
    assert (project.root / "keys").stat().st_mode & 0o777 == 0o700


async def test_restored_file_keeps_its_mode_and_does_not_modify_hard_links(project, tmp_path):
    await project.run_shell("echo two > a.txt; chmod 440 a.txt; ln a.txt ../other-name")
    await project.restore()
    assert project.files["a.txt"] == (b"one\n", 0o440)
    assert project.read("../other-name") == "two\n"


async def test_100_mb_file_is_neither_stored_nor_deleted(project):
    await project.run_shell("truncate -s 100M big.bin; echo two > a.txt")
    assert "big.bin (larger than maxFileMB)" in await project.restore()
    assert (project.root / "big.bin").stat().st_size == 100 * 2**20
    assert "big.bin" not in project.git("ls-tree", project.read_records()[-1]["commit"])


async def test_file_over_the_size_limit_in_either_state_is_skipped(project):
    project.pi.configure(rewind={"maxFileMB": 0.001})
    await project.run_shell("head -c 5000 /dev/zero > a.txt")
    await project.restore(1)
    assert len(project.read("a.txt")) == 5000
    await project.run_shell("echo small > a.txt")
    assert "omitted from the checkpoint" in await project.restore(2)
    assert project.read("a.txt") == "small\n"


async def test_directory_with_ignored_files_is_not_replaced_by_a_file(project):
    project.write(".gitignore", "*.log\n")
    await project.run_shell("rm a.txt; mkdir a.txt; echo x > a.txt/run.log; echo y > a.txt/y")
    assert "a.txt (blocked by a.txt/run.log)" in await project.restore()
    assert os.listdir(project.root / "a.txt") == ["run.log"]


async def test_ignored_file_that_replaced_a_directory_is_saved_for_undo(project):
    project.write("out/page", "page")
    await assert_round_trip(project, "rm -r out; echo precious > out; echo out > .gitignore")


async def test_fifo_is_never_opened_or_replaced(project):
    await project.run_shell("rm a.txt; mkfifo a.txt")
    assert "a.txt (cannot be read)" in await project.restore()
    assert (project.root / "a.txt").is_fifo()


async def test_unreadable_and_unwritable_paths_are_skipped(project, monkeypatch):
    def access_as_owner(path, mode, real_access=os.access):  # root bypasses permission checks
        return real_access(path, mode) and os.stat(path).st_mode >> 6 & mode == mode

    monkeypatch.setattr(os, "access", access_as_owner)
    names = ("locked/x", "frozen/x", "secret")
    for name in names:
        project.write(name, "old")
    await project.run_shell(f"echo new | tee a.txt {' '.join(names)}; chmod 0 locked secret; chmod 555 frozen")
    notice = await project.restore()
    await project.run_shell("chmod 755 locked frozen secret; echo later > locked/y")
    for expected_text in (
        "locked (cannot be read)",
        "secret (cannot be read)",
        "frozen/x (its directory is read-only)",
    ):
        assert expected_text in notice
    await project.restore(3)
    assert [project.read(name) for name in ("a.txt", *names, "locked/y")] == ["one\n", *["new\n"] * 3, "later\n"]


async def test_restore_preserves_later_commits_and_the_stash(project):
    await project.create_checkpoint()
    project.write("a.txt", "two\n")
    commit_all(project.root)
    project.write("a.txt", "stashed\n")
    project.git("stash")
    git_state = read_user_git_state(project.root)
    await project.restore()
    assert "HEAD has moved" in project.ui.dialogs[-1]
    assert project.read("a.txt") == "one\n"
    assert read_user_git_state(project.root) == git_state


@pytest.mark.parametrize("options", [(), ("--object-format=sha256",)])
async def test_restore_works_in_a_repository_without_commits(pi, options):
    run_git(pi.project, "init", "-q", *options)
    project = Project(pi)
    await assert_round_trip(project, "echo x > first")
    project.git("fsck", "--strict")


async def test_restore_in_a_linked_work_tree_leaves_the_main_one_unchanged(project, tmp_path):
    linked_root = tmp_path / "linked"
    project.git("worktree", "add", "-q", linked_root)
    main_files = project.files
    await project.pi.open(cwd=linked_root)
    project.root = linked_root
    await assert_round_trip(project, "echo two > a.txt; echo x > new")
    assert read_files(project.pi.project) == main_files
    assert (project.pi.project / ".git/worktrees/linked/pi-rewind/index").is_file()


async def test_user_identity_signing_hooks_and_locale_have_no_effect(project, monkeypatch):
    for key_file, value in {"commit.gpgsign": "true", "gpg.program": "false", "user.useConfigOnly": "true"}.items():
        project.git("config", key_file, value)
    for hook in ("reference-transaction", "post-index-change", "watch"):
        project.write(f".git/hooks/{hook}", '#!/bin/sh\n[ -z "$GIT_AUTHOR_NAME" ] || touch ../ran\nexit 0').chmod(0o755)
    project.git("config", "core.fsmonitor", ".git/hooks/watch")
    for name in ("LANG", "LC_ALL", "LANGUAGE"):
        monkeypatch.setenv(name, "de_DE.UTF-8")
    await assert_round_trip(project, "echo two > a.txt")
    assert not project.has_path("../ran")


async def test_inherited_git_variables_are_ignored(project, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_LITERAL_PATHSPECS"):
            patch.setenv(name, str(tmp_path / "elsewhere"))
        await project.run_shell("echo two > a.txt; echo x > new")
        await project.restore()
    assert list(project.files) == ["a.txt"]
    assert not (tmp_path / "elsewhere").exists()


async def test_user_index_lock_is_neither_required_nor_removed(project):
    project.write(".git/index.lock", "")
    await assert_round_trip(project, "echo two > a.txt")
    assert project.has_path(".git/index.lock")


async def test_special_characters_in_file_names_are_restored_and_escaped(project):
    names = ["*", "line\nbreak", ":(top)magic", "-rf", ' "quoted" ', "\x1b[31mred", "é/ü", "back\\slash"]
    if shutil.which("sw_vers") is None:  # macOS refuses such a name
        names.append(os.fsdecode(b"latin\xe9"))
    for name in names:
        project.write(name, name.encode(errors="replace"))
    await assert_round_trip(project, 'for name in ./*; do mv -- "$name" "$name.new"; done')
    assert not any("\x1b" in text or "line\nbreak" in text for text in project.ui.dialogs)


async def test_file_denied_by_gates_is_never_stored_or_modified(project):
    project.pi.use(create_deny_hook(".env", "tracked.env"))
    project.write("tracked.env", "public")
    commit_all(project.root)
    project.write(".env", "hunter2")
    await project.run_shell("echo hunter3 > .env; echo changed > tracked.env")
    assert ".env (may not be read)" in await project.restore()
    assert project.read(".env") == "hunter3\n"
    assert project.read("tracked.env") == "public"
    assert "hunter" not in read_stored_content(project.root)


async def test_denied_file_is_not_saved_for_undo(project):
    project.pi.use(create_deny_hook(".env"))
    project.write(".env", "example")
    commit_all(project.root)
    await project.run_shell("git rm -q --cached .env; echo hunter2 > .env; echo .env > .gitignore")
    await project.restore()
    assert project.read(".env") == "hunter2\n"
    assert "hunter" not in read_stored_content(project.root)


@pytest.mark.parametrize(
    ("rule_file", "name"),
    [(".gitattributes", "git-crypt"), (".git/info/attributes", "git-crypt-team"), ("s/.gitattributes", "crypt")],
)
async def test_file_with_an_encrypting_filter_is_never_stored(project, rule_file, name):
    project.write(rule_file, f"*.key filter={name}\n")
    project.write("s/api.key", "hunter2")
    project.git("config", f"filter.{name}.clean", "tr a-z n-za-m")
    commit_all(project.root)
    await project.run_shell("echo hunter3 > s/api.key; echo hunter4 > s/new.key; echo two > a.txt")
    assert "s/api.key (encrypted in Git)" in await project.restore()
    assert project.read("s/api.key") == "hunter3\n"
    assert "hunter" not in read_stored_content(project.root)


async def test_edit_during_the_preview_is_recoverable_by_undo(project):
    await project.run_shell("echo two > a.txt")

    async def confirm(title, message):
        project.write("a.txt", "typed meanwhile")
        return True

    project.ui.confirm = confirm
    await project.restore()
    assert project.read("a.txt") == "one\n"
    await project.undo()
    assert project.read("a.txt") == "typed meanwhile"
