"""A real `llama-server` with the model that `tiny_model.py` writes."""

import contextlib
import subprocess

import httpx

from tests.support.programs import find_free_port, require_tool
from tests.support.waiting import wait_until


@contextlib.contextmanager
def run_llama_server(context_window=2048):
    """Start a server with a window of `context_window` tokens, and yield its base URL once it is healthy."""
    port = find_free_port()
    command = [
        require_tool("llama-server"),
        "-m",
        require_tool("tiny.gguf"),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--jinja",
    ]
    command += ["-c", str(context_window), "--parallel", "1", "--threads", "1", "--temp", "0"]
    url = f"http://127.0.0.1:{port}"

    def is_healthy():
        assert server.poll() is None, "llama-server exited"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_healthy, 120)
            yield url
        finally:
            server.kill()
