"""The lock that allows one writer per work tree."""

import subprocess
import sys

import pytest
from pi_worktree import TreeBusy, WriterLock

from tests.support.programs import run_git

ADOPTING_SCRIPT = """
import sys, pathlib, pi_worktree
pi_worktree.WriterLock(*map(pathlib.Path, sys.argv[1:3])).adopt(int(sys.argv[3]), "runner")
print(flush=True)
input()
"""


def test_second_acquire_reports_the_holder(pi):
    run_git(pi.project, "init", "-q")
    other_lock = WriterLock(pi.agent_dir, pi.write("deep/file", "").parent)
    with WriterLock(pi.agent_dir, pi.project).acquire("worker-1", session="s1") as lock:
        with pytest.raises(TreeBusy, match="worker-1"):
            other_lock.acquire("worker-2")
        lock.set_waiting(True)
        assert other_lock.holder().session == "s1"
        assert other_lock.holder().waiting is True
        with WriterLock(pi.agent_dir, pi.home).acquire("elsewhere"):
            assert {holder.name for holder in WriterLock.all_holders(pi.agent_dir)} == {"worker-1", "elsewhere"}
    assert other_lock.holder() is None
    other_lock.acquire("worker-2").release()


def test_child_process_adopts_the_lock_and_releases_it_on_exit(pi):
    lock = WriterLock(pi.agent_dir, pi.project).acquire("parent")
    command = [sys.executable, "-c", ADOPTING_SCRIPT, pi.agent_dir, pi.project, str(lock.fileno())]
    with subprocess.Popen(command, pass_fds=[lock.fileno()], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        lock.release()
        assert lock.holder() is not None
        child.stdout.readline()
        assert lock.holder().name == "runner"
        assert lock.holder().pid == child.pid
        child.kill()
    assert lock.holder() is None
