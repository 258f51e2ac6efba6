"""A pool of parser processes. Unlike a thread, a process never blocks the terminal and can be killed mid-job."""

import asyncio
import contextlib
from asyncio.subprocess import PIPE, Process

from msgspec import msgpack

from pi import Context
from pi.utils import build_python_command
from pi_web_access.document import FetchError
from pi_web_access.extract.jobs import LENGTH_PREFIX, ExtractedText, ExtractionFailure, HtmlJob, PdfJob, encode_frame

MAX_PROCESSES = 4
ACQUIRE_TIMEOUT_SECONDS = 1
"""How long a job waits for a busy process before starting another, which takes longer than most jobs."""
IDLE_TIMEOUT_SECONDS = 120


class ParserPool:
    """The parser processes of one session. Get it with `ctx.state(ParserPool)`."""

    def __init__(self) -> None:
        self._process_count = 0
        self._idle_processes: asyncio.LifoQueue[Process] = asyncio.LifoQueue()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def warm_up(self, ctx: Context) -> None:
        """Start the first process, so that it imports its libraries during the download."""
        if not self._process_count:
            self._release_process(await self._start_process(ctx))

    async def parse(self, job: HtmlJob | PdfJob, ctx: Context) -> ExtractedText:
        process = await self._acquire_process(ctx)
        try:
            response = await _run_job(process, job)
        except BaseException:
            self._process_count -= 1
            await ctx.end_process(process)
            raise
        self._release_process(process)
        if isinstance(response, ExtractionFailure):
            raise FetchError(response.reason)
        return response

    async def _acquire_process(self, ctx: Context) -> Process:
        process_limit = 1
        while self._process_count >= process_limit or not self._idle_processes.empty():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ACQUIRE_TIMEOUT_SECONDS):
                    process = await self._idle_processes.get()
                if process.returncode is None:
                    return process
                self._process_count -= 1
            process_limit = MAX_PROCESSES
        return await self._start_process(ctx)

    async def _start_process(self, ctx: Context) -> Process:
        self._process_count += 1
        try:
            return await ctx.spawn_process(
                build_python_command("pi_web_access.extract.worker"), stdin=PIPE, stdout=PIPE
            )
        except BaseException:
            self._process_count -= 1
            raise

    def _release_process(self, process: Process) -> None:
        self._idle_processes.put_nowait(process)
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT_SECONDS, self._stop_idle_processes)

    def _stop_idle_processes(self) -> None:
        while not self._idle_processes.empty():
            self._process_count -= 1
            if stdin := self._idle_processes.get_nowait().stdin:
                stdin.close()


async def _run_job(process: Process, job: HtmlJob | PdfJob) -> ExtractedText | ExtractionFailure:
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        process.stdin.write(encode_frame(job))
        await process.stdin.drain()
        (size,) = LENGTH_PREFIX.unpack(await process.stdout.readexactly(LENGTH_PREFIX.size))
        response: ExtractedText | ExtractionFailure = msgpack.decode(
            await process.stdout.readexactly(size), type=ExtractedText | ExtractionFailure
        )
    except ConnectionError, asyncio.IncompleteReadError:
        raise FetchError("The parser process crashed.") from None
    return response
