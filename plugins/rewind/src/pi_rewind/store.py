"""Snapshots in the user's object store, protected from `git gc` by one ref."""

import contextlib
import hashlib
import shutil
from collections.abc import AsyncIterator, Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from pi_worktree import GitError, Limits, ReadPredicate, Repository, Shadow, Snapshot, gather_pair

from pi import PiError
from pi.utils import FileLock, create_private_directory
from pi_rewind.internal_files import InternalFiles
from pi_rewind.settings import RewindSettings

STORE_REF = "refs/pi-rewind/host-store"
DIRECTORY_NAME = "pi-rewind"
LOCK_TIMEOUT_SECONDS = 60
MAX_REF_UPDATE_ATTEMPTS = 5
_SIGNATURE = "pi <pi@localhost> 0 +0000"


def compute_object_id(repository: Repository, kind: str, content: bytes) -> str:
    return hashlib.new(repository.object_format, f"{kind} {len(content)}\0".encode() + content).hexdigest()


class _Capture(NamedTuple):
    """A finished capture with its sequence number and the user's `HEAD` at that time."""

    sequence_number: int
    snapshot: Snapshot
    head: str | None


class _CaptureState:
    """The capture state of one work tree, shared by all sessions of this process."""

    started_count = 0
    latest: _Capture | None = None


_CAPTURE_STATES = WeakValueDictionary[tuple[Path, Limits], _CaptureState]()


class SnapshotStore:
    """The snapshots of a repository.

    `STORE_REF` names a chain of commits, each of which has the previous one and a snapshot as its parents.
    """

    def __init__(
        self, repository: Repository, settings: RewindSettings, may_read: ReadPredicate, internal_files: InternalFiles
    ) -> None:
        self.repository = repository
        self.internal_files = internal_files
        self._may_read = may_read
        self.shared_directory = repository.common_dir / DIRECTORY_NAME
        limits = Limits(int(settings.max_file_mb * 2**20), int(settings.max_checkpoint_mb * 2**20))
        objects = repository.common_dir / "objects"
        self.shadow = Shadow(repository, repository.git_dir / DIRECTORY_NAME, objects, limits, self._can_store)
        self._capture_state = _CAPTURE_STATES.setdefault((repository.git_dir, limits), _CaptureState())
        self.head: str | None = None
        """The user's `HEAD` at the last capture."""
        self.added_count = 0
        self._tip: str | None = None
        self._trees: dict[str, str] = {}
        """The tree by commit of the snapshots that are known to be in the chain at `_tip`."""
        self._is_fully_loaded = False

    @classmethod
    async def open(
        cls, directory: Path, settings: RewindSettings, may_read: ReadPredicate, internal_files: InternalFiles
    ) -> SnapshotStore:
        """Open the store of the repository that contains `directory`.

        Raise `PiError` if checkpoints are unavailable.
        """
        repository = await Repository.open(directory)
        if repository.root in (Path.home().resolve(), Path("/")):
            raise PiError(f"The repository is all of {repository.root}.")
        return cls(repository, settings, may_read, internal_files)

    async def _can_store(self, path: Path) -> bool:
        return path not in self.internal_files and await self._may_read(path)

    def create_lock(self) -> FileLock:
        """Return the lock for capturing, restoring and pruning. All work trees share it, as they share the chain."""
        # creating the lock's directory would recreate part of `.git`
        if not (self.repository.git_dir / "HEAD").exists():
            raise PiError(f"The repository {self.repository.git_dir} no longer exists.")
        return FileLock(self.shared_directory / "lock", timeout=LOCK_TIMEOUT_SECONDS)

    @property
    def private_directories(self) -> list[Path]:
        """The private Git directories of all work trees."""
        return [self.shared_directory, *self.repository.common_dir.glob(f"worktrees/*/{DIRECTORY_NAME}")]

    async def capture(self) -> Snapshot:
        self._capture_state.started_count += 1
        sequence_number = self._capture_state.started_count
        snapshot, _ = await gather_pair(self.shadow.capture(), self._read_tips())
        await self.add_snapshot(snapshot)
        self._capture_state.latest = _Capture(sequence_number, snapshot, self.head)
        return snapshot

    @contextlib.asynccontextmanager
    async def lock_and_capture(self) -> AsyncIterator[Snapshot]:
        """Hold the lock and yield a snapshot whose capture started after this call. Waiting sessions share one."""
        previous_count = self._capture_state.started_count
        async with self.create_lock():
            latest = self._capture_state.latest
            if (
                latest
                and latest.sequence_number > previous_count
                and await self._includes_readable_files(latest.snapshot)
            ):
                self.head = latest.head
                yield latest.snapshot
            else:
                yield await self.capture()

    async def _includes_readable_files(self, snapshot: Snapshot) -> bool:
        """Return `False` if the gates of the session that captured `snapshot` omitted a file that ours allow."""
        for path, reason in snapshot.notes.omitted.items():
            if reason == "private" and await self._can_store(self.repository.root / path):
                return False
        return True

    async def _read_tips(self) -> None:
        output = await self.repository.git.text(
            "cat-file", "--batch-check=%(objectname)", input=f"{STORE_REF}\nHEAD\n".encode()
        )
        tip, self.head = (None if " " in line else line for line in output.splitlines())
        if tip != self._tip or tip is None:
            self._tip = tip
            self._trees = {}
            self._is_fully_loaded = tip is None

    async def add_snapshot(self, snapshot: Snapshot) -> None:
        for attempts_left in reversed(range(MAX_REF_UPDATE_ATTEMPTS)):
            if snapshot.commit in self._trees:
                return
            try:
                await self._update_ref(await self._write_chain(self._tip, [(snapshot.commit, snapshot.tree)]))
            except GitError:
                if not attempts_left:
                    raise
                await self._read_tips()
            else:
                self._trees[snapshot.commit] = snapshot.tree
                self.added_count += 1

    async def read_snapshots(self) -> dict[str, str]:
        """Return the tree by commit of every snapshot that has not expired."""
        await self._read_tips()
        if self._tip and not self._is_fully_loaded:
            fields = (await self.repository.git.text("rev-list", "--max-parents=0", "--format=%T", self._tip)).split()
            self._trees = dict(zip(fields[1::3], fields[2::3], strict=True))
            self._is_fully_loaded = True
        return self._trees

    async def has_snapshot(self, commit: str) -> bool:
        """Return whether the chain contains `commit`. Call this under the lock, after a capture."""
        return commit in self._trees or commit in await self.read_snapshots()

    async def remove_snapshots(self, commits: Collection[str]) -> None:
        """Rebuild the chain without `commits`.

        Raise `GitError` if the ref moved since the last `read_snapshots` call.
        """
        retained_trees = {commit: tree for commit, tree in self._trees.items() if commit not in commits}
        await self._update_ref(await self._write_chain(None, retained_trees.items()))
        self._trees = retained_trees

    async def _write_chain(self, tip: str | None, snapshots: Iterable[tuple[str, str]]) -> str | None:
        """Write a chain commit on `tip` for each of `snapshots`, and return the new tip.

        Unlike `commit-tree`, `hash-object` writes hundreds of commits per process.
        """
        directory = create_private_directory(self.shadow.directory / "links")
        files = []
        for index, (commit, tree) in enumerate(snapshots):
            parent_headers = "".join(f"parent {parent}\n" for parent in (tip, commit) if parent)
            commit_content = (
                f"tree {tree}\n{parent_headers}author {_SIGNATURE}\ncommitter {_SIGNATURE}\n\npi checkpoints\n".encode()
            )
            file = directory / str(index)
            file.write_bytes(commit_content)
            files.append(str(file))
            tip = compute_object_id(self.repository, "commit", commit_content)
        for start in range(0, len(files), 200):
            await self.shadow.git.run("hash-object", "-t", "commit", "-w", "--no-filters", *files[start : start + 200])
        shutil.rmtree(directory)
        return tip

    async def _update_ref(self, tip: str | None) -> None:
        """Update the ref to `tip` by compare-and-swap, without a reflog, which would retain pruned snapshots."""
        git = self.repository.git.with_config("core.logAllRefUpdates", "false")
        update_arguments = (STORE_REF, tip) if tip else ("-d", STORE_REF)
        await git.run("update-ref", "--no-deref", *update_arguments, self._tip or "")
        self._tip = tip

    async def measure_size(self) -> int:
        """Return the disk size in bytes of the objects that only checkpoints reference."""
        if not await self.read_snapshots():
            return 0
        git = self.repository.git
        other_refs = (f"--exclude={STORE_REF}", "--all")
        user_objects = set(
            (await git.run("rev-list", "--objects", "--no-object-names", "--no-walk", *other_refs)).split()
        )
        checkpoint_objects = (
            set((await git.run("rev-list", "--objects", "--no-object-names", STORE_REF)).split()) - user_objects
        )
        sizes = await git.run(
            "cat-file", "--batch-check=%(objectsize:disk)", "--buffer", input=b"\n".join(checkpoint_objects)
        )
        return sum(map(int, sizes.split()))
