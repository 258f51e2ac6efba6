"""Running the optional external programs."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from pi import Context
from pi.utils import strip_url_credentials, truncate_text
from pi_web_access.document import FetchError

PROGRAM_PURPOSES = {
    "git": "cloning GitHub repositories",
    "gh": "private GitHub issues and pull requests",
    "yt-dlp": "YouTube",
    "ffmpeg": "video frames",
    "ffprobe": "the length of a video",
}
# `gh` runs Git, which these variables would point at another repository.
_GIT_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def find_program(name: str) -> str:
    """Return the path of the program `name`. Raises `FetchError` if it is not installed."""
    path = shutil.which(name)
    if not path:
        raise FetchError(f"`{name}` is not installed. It is needed for {PROGRAM_PURPOSES[name]}.")
    return path


def build_proxy_variables(proxy: str | None) -> dict[str, str]:
    """Return the environment variables that send all requests of a program through `proxy`, if there is one."""
    if not proxy:
        return {}
    variables = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
    return variables | {"no_proxy": "", "NO_PROXY": ""}


def create_program_error(ctx: Context, name: str, exit_code: int, stderr: str) -> FetchError:
    """Return the error for the failed program `name`, with the last lines of `stderr` and without secrets."""
    stderr_tail = ctx.mask(strip_url_credentials(" ".join(stderr.strip().splitlines()[-3:])))
    return FetchError(f"`{name}` failed: {truncate_text(stderr_tail, 400) or f'exit status {exit_code}'}")


async def run_program(
    ctx: Context, name: str, *arguments: str | Path, env: Mapping[str, str] | None = None, proxy: str | None = None
) -> bytes:
    """Run the program `name` and return its stdout. It runs outside the project, whose files could configure it."""
    variables = {key: value for key, value in ctx.environment.items() if key not in _GIT_REPOSITORY_VARIABLES}
    variables |= env or {}
    variables |= build_proxy_variables(proxy)
    process = await ctx.run([find_program(name), *arguments], env=variables, cwd=ctx.session_dir())
    if process.returncode:
        raise create_program_error(ctx, name, process.returncode, process.stderr.decode(errors="replace"))
    return process.stdout
