"""`Tracker`, `Repository` and the lifetime of Git processes."""

import asyncio
import os

import pytest
from pi_worktree import Git, GitError, Repository, Tracker

from tests.support.programs import commit_all, is_running, run_git
from tests.support.waiting import wait_until


async def may_read(path):
    return not path.name.endswith(".env")


async def create_tracker(pi, **files):
    for name, content in files.items():
        pi.write(name, content)
    commit_all(pi.project)
    return Tracker(await Repository.open(pi.project), pi.agent_dir / "tracker", may_read)


async def test_changes_span_commits_without_modifying_the_repository(pi):
    tracker = await create_tracker(pi, kept="1", edited="1", gone="1", **{".gitignore": "*.log"})
    pi.write("dirty", "before the mark")
    object_count = run_git(pi.project, "count-objects")
    index = (pi.project / ".git/index").read_bytes()
    mark = await tracker.mark()
    assert await tracker.diff(mark) == ""
    assert run_git(pi.project, "count-objects") == object_count
    assert (pi.project / ".git/index").read_bytes() == index
    pi.write("edited", "2")
    commit_all(pi.project)
    (pi.project / "gone").unlink()
    pi.write("new/file", "x")
    pi.write("run.log", "x")
    reopened_tracker = Tracker(tracker.repository, pi.agent_dir / "tracker")
    changes = [(change.kind, change.path) for change in await reopened_tracker.changes(mark)]
    assert changes == [("changed", "edited"), ("deleted", "gone"), ("added", "new/file")]


async def test_diff_lists_every_path_within_the_byte_limit(pi):
    tracker = await create_tracker(pi)
    mark = await tracker.mark()
    pi.write("a", "wörd\n".encode("latin-1") * 100_000)
    pi.write("z*\n", "last")
    diff = await tracker.diff(mark, 1000)
    assert diff.startswith("added: a\nadded: z*\\n\n\ndiff --git")
    assert diff.endswith("rd\n[The rest of the patch is left out.]\n")
    assert 950 < len(diff.encode()) <= 1000


async def test_diff_omits_content_that_may_read_refuses(pi):
    tracker = await create_tracker(pi, **{"tracked.env": "old", "swap/inner.env": "hunter1"})
    mark = await tracker.mark()
    run_git(pi.project, "rm", "-rq", "swap")
    for name in ("tracked.env", "untracked.env"):
        pi.write(name, "hunter2")
    pi.write("swap", "a file now")
    pi.write("plain", "visible")
    diff = await tracker.diff(mark)
    assert "hunter" not in diff
    assert "changed: tracked.env" in diff
    assert "+visible" in diff


async def test_fingerprint_depends_on_content_and_omitted_files(pi):
    tracker = await create_tracker(pi, a="1")
    initial_fingerprint = await tracker.fingerprint()
    pi.write("a", "1")
    assert await tracker.fingerprint() == initial_fingerprint
    fingerprints = {initial_fingerprint}
    for name, content in (("a", "2"), ("x.env", "1"), ("x.env", "22")):
        pi.write(name, content)
        fingerprints.add(await tracker.fingerprint())
    assert len(fingerprints) == 4


async def test_paths_over_the_limit_are_counted_by_directory(pi):
    tracker = await create_tracker(pi)
    mark = await tracker.mark()
    for number in range(100):
        pi.write(f"env/lib/module{number:02}.py", "")
    environment_mark = await tracker.mark()
    pi.write("src/real.py", "work\n")

    diff = await tracker.diff(mark, 1000)
    assert diff.startswith("added: src/real.py\n[100 more paths are left out: 100 in env/]\n\ndiff --git a/src/")
    assert diff.endswith("+work\n")
    partial_diff = await tracker.diff(mark, 1000, until=environment_mark)
    assert "added: env/lib/module16.py\n[83 more paths are left out: 83 in env/]\n" in partial_diff
    assert len(partial_diff.encode()) <= 1000


async def test_root_name_may_contain_a_newline(pi):
    run_git(pi.project, "init", "-q", "odd\nname")
    assert (await Repository.open(pi.project / "odd\nname")).root == pi.project / "odd\nname"


async def test_error_messages_include_the_cause(pi):
    assert await Repository.find(pi.project) is None
    with pytest.raises(GitError, match="git nonsense failed: git: 'nonsense' is not a git command"):
        await Git(pi.project).run("nonsense")
    with pytest.raises(GitError, match="absent does not exist"):
        await Git(pi.project / "absent").run("status")


@pytest.mark.parametrize("cancel", [True, False])
async def test_git_and_its_children_terminate_on_cancellation_or_timeout(pi, cancel):
    pipe = pi.project / "pid"
    os.mkfifo(pipe)
    alias = f"alias.wait=!echo $$ > {pipe}; exec sleep 600"
    task = asyncio.create_task(Git(pi.project).run("-c", alias, "wait", timeout=600 if cancel else 2))
    pid = await asyncio.to_thread(pipe.read_text)
    if cancel:
        task.cancel()
    with pytest.raises(asyncio.CancelledError if cancel else GitError):
        await task
    assert wait_until(lambda: not is_running(pid))
