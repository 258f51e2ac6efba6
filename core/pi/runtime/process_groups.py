"""Finding and signaling the process groups that descend from a command.

`Reaper` runs this module as a program after pi has died.
"""

import contextlib
import os
import signal
import sys
import time

lazy import psutil

GRACE_SECONDS = 0.5
POLL_SECONDS = 0.01


def signal_groups(group_ids: set[int], signal_number: int) -> set[int]:
    """Send `signal_number` to each of `group_ids`, and return the ids of the groups that received it."""
    signaled_ids = set()
    for group_id in group_ids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group_id, signal_number)
            signaled_ids.add(group_id)
    return signaled_ids


def _list_pids() -> list[int]:
    """Return every PID. This runs after each command, so on Linux it avoids the import time of psutil."""
    if sys.platform == "linux" and os.path.isdir("/proc"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return psutil.pids()


def has_session_members(session_id: int) -> bool:
    """Return whether a process remains in the process group or the session `session_id`.

    `timeout` and a shell with job control create other groups in the same session.
    """
    if signal_groups({session_id}, 0):
        return True
    for pid in _list_pids():
        with contextlib.suppress(OSError):
            if pid and os.getsid(pid) == session_id:
                return True
    return False


def is_pid_in_use(pid: int) -> bool:
    return psutil.pid_exists(pid)


def find_descendant_groups(leader_ids: set[int]) -> set[int]:
    """Return the live groups among `leader_ids`, and the groups of their sessions and of their descendants."""
    parent_ids = {}
    group_ids = {}
    members = set()
    for process in psutil.process_iter(["ppid", "status"]):
        pid = process.pid
        if pid == 0 or process.info["status"] == psutil.STATUS_ZOMBIE:  # to `getpgid`, 0 means the caller
            continue
        with contextlib.suppress(OSError):
            group_ids[pid] = os.getpgid(pid)
            parent_ids[pid] = process.info["ppid"]
            if group_ids[pid] in leader_ids or os.getsid(pid) in leader_ids:
                members.add(pid)
    while children := {pid for pid, parent_id in parent_ids.items() if parent_id in members} - members:
        members |= children
    return {group_ids[pid] for pid in members}


def terminate_sessions(session_ids: set[int]) -> None:
    """Kill the leading group of each of `session_ids`, then terminate the groups that descend from them.

    The descendant groups get SIGTERM and `GRACE_SECONDS` first, so that a nested pi can terminate its own commands.
    """
    group_ids = find_descendant_groups(session_ids)
    signal_groups(session_ids, signal.SIGKILL)
    signal_groups(group_ids, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while group_ids and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        group_ids = find_descendant_groups(group_ids | session_ids)
    signal_groups(group_ids, signal.SIGKILL)


if __name__ == "__main__":
    terminate_sessions({abs(int(argument)) for argument in sys.argv[1:]})
