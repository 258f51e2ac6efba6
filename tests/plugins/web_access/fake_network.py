"""A fake network. Every request of the plugin is redirected to the test's own loopback server."""

import asyncio
import json
import re
import socket
import sys

import httpx
from pi_web_access.net import transport

from tests.support.programs import require_tool
from tests.support.waiting import wait_until_async

PUBLIC_ADDRESS = "93.184.216.34"
create_real_transport = transport.create_transport

FAKE_DDGS = """
import json, os, pathlib, time
from ddgs import exceptions

class DDGS:
    def __init__(self, proxy=None):
        pass

    def text(self, query, **options):
        here = pathlib.Path(__file__).parent
        with open(here / "calls", "a") as calls:
            print(json.dumps({"query": query, "pid": os.getpid(), "at": time.time(), **options}), file=calls)
        answer = json.loads((here / "answer").read_text())
        if answer == "hang":
            time.sleep(600)
        if isinstance(answer, str):
            raise getattr(exceptions, answer)
        return answer
"""


class FakeNetwork:
    """Resolves every host to `PUBLIC_ADDRESS` unless it is in `dns_records`, and routes every address to `site`."""

    def __init__(self, pi, site, root):
        self.pi = pi
        self.site = site
        self.bin_directory = root / "bin"
        self.ddgs_directory = root / "lib" / "ddgs"
        self.dns_records = {}
        self.resolved_hosts = []
        self.requested_urls = []
        """The URL of each request, as the transport received it."""
        self.proxies = []
        self.unreachable_hosts = set()

    async def resolve_host(self, host):
        self.resolved_hosts.append(host)
        records = self.dns_records.get(host, [[PUBLIC_ADDRESS]])
        if not records:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return records.pop(0) if len(records) > 1 else records[0]

    def create_transport(self, ssl_context, proxy):
        self.proxies.append(proxy)
        return _LoopbackTransport(self, verify=ssl_context)

    def configure(self, **settings):
        self.pi.configure(web=settings)

    def write_fake_program(self, name, source):
        """Create an executable `name` on `PATH` that runs the Python `source`."""
        path = self.bin_directory / name
        path.write_text(f"#!{sys.executable}\nimport json, sys\n{source}")
        path.chmod(0o755)

    def link_programs(self, *names):
        for name in names:
            (self.bin_directory / name).symlink_to(require_tool(name))

    def redirect_github(self, url):
        self.pi.write(self.pi.home / ".gitconfig", f'[url "{url}/"]\ninsteadOf = https://github.com/\n')

    def set_ddgs_response(self, response):
        (self.ddgs_directory / "answer").write_text(json.dumps(response))

    @property
    def ddgs_calls(self):
        log_path = self.ddgs_directory / "calls"
        return [json.loads(line) for line in log_path.read_text().splitlines()] if log_path.exists() else []

    async def call_ok(self, tool, **args):
        result = await self.pi.call(tool, **args)
        assert not result.is_error, result.text
        assert result.text.endswith(f"responseId: {result.details['responseId']}")
        return result

    async def call_error(self, tool, **args):
        result = await self.pi.call(tool, **args)
        assert result.is_error, result.text
        return result.text

    async def fetch_text(self, response, **args):
        """Serve `response`, fetch it, and return the stored text."""
        self.site.serve("/page", response)
        return await self.read_stored_text(await self.call_ok("fetch_content", url="https://docs.test/page", **args))

    async def fetch_error(self, response, **args):
        self.site.serve("/page", response)
        return await self.call_error("fetch_content", url="https://docs.test/page", **args)

    async def read_stored_text(self, result, **selector):
        pages = []
        offset = 0
        while offset is not None:
            page = await self.call_ok(
                "get_search_content", responseId=result.details["responseId"], offset=offset, **selector
            )
            pages.append(extract_untrusted_text(page.text))
            offset = page.details["nextOffset"]
        return "".join(pages)

    async def call_and_abort(self, condition, tool, **args):
        """Call `tool`, abort the session once `condition()` is true, and return the result of the call."""
        call_task = asyncio.create_task(self.pi.call(tool, **args))
        await wait_until_async(lambda: call_task.done() or condition())
        assert not call_task.done(), call_task.result().text
        await self.pi.session.abort()
        return await call_task


def extract_untrusted_text(text):
    """Return the text between the first pair of untrusted-data delimiters."""
    return re.search(r"(?s)<(untrusted-\w+)>[^\n]*\n(.*)\n</\1>", text)[2]


class _LoopbackTransport(httpx.AsyncHTTPTransport):
    """Records each request, and sends it to the loopback server."""

    def __init__(self, web, **options):
        super().__init__(**options)
        self.web = web

    async def handle_async_request(self, request):
        self.web.requested_urls.append(request.url)
        if request.url.host in self.web.unreachable_hosts:
            raise httpx.ConnectError("No route to host")
        url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self.web.site.server_port)
        return await super().handle_async_request(
            httpx.Request(request.method, url, headers=request.headers, content=request.content)
        )
