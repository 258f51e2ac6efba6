"""Small plugins as source directories and wheels, and a loopback package index that serves them."""

import base64
import email
import functools
import hashlib
import zipfile
from http.server import SimpleHTTPRequestHandler

from tests.support.loopback import LoopbackServer, QuietHandler


def build_plugin_source(name, version="1.0", *, gate=False, prelude=""):
    """Return the source of a plugin with one tool, whose name is `name` and whose description is `version`.

    `prelude` is code to run on import. If `gate` is true, the plugin also denies every `bash` call.
    """
    source = (
        f"{prelude}\nfrom pi import Deny, hookimpl, tool\n"
        f"@tool(name={name!r})\ndef only() -> str:\n    {version!r}\n"
        "@hookimpl\ndef pi_tools(): return [only]\n"
    )
    if gate:
        source += "@hookimpl\ndef pi_tool_call(call): return Deny('not here') if call.name == 'bash' else None\n"
    return source


def make_source_directory(parent, name, version="1.0", *, requires=(), entry_points=None, **source_options):
    """Write the project `pi-NAME` to `parent / name` and return that directory."""
    directory = parent / name
    (directory / "src" / f"pi_{name}").mkdir(parents=True, exist_ok=True)
    (directory / "src" / f"pi_{name}" / "__init__.py").write_text(build_plugin_source(name, version, **source_options))
    (directory / "pyproject.toml").write_text(
        f'[project]\nname = "pi-{name}"\nversion = "{version}"\ndependencies = {["pi-host>=1", *requires]}\n'
        + (f'[project.entry-points.pi]\n{name} = "pi_{name}"\n' if entry_points is None else entry_points)
        + '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    )
    return directory


def make_wheel(directory, name, version="1.0", *, requires=("pi-host>=1",), entry_points=None, **source_options):
    """Write a wheel of `pi-NAME` to `directory` and return its path. Empty `entry_points` make it a library."""
    directory.mkdir(parents=True, exist_ok=True)
    dist_info = f"pi_{name}-{version}.dist-info"
    files = {
        f"pi_{name}.py": build_plugin_source(name, version, **source_options),
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: pi-{name}\nVersion: {version}\nSummary: About {name}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/entry_points.txt": f"[pi]\n{name} = pi_{name}\n" if entry_points is None else entry_points,
    }
    path = directory / f"pi_{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
        rows = (f"{member},{_hash_record_entry(text)},{len(text.encode())}\n" for member, text in files.items())
        archive.writestr(f"{dist_info}/RECORD", "".join(rows) + f"{dist_info}/RECORD,,\n")
    return path


def _hash_record_entry(text):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


class PackageIndex(LoopbackServer):
    """A simple-API package index of the wheels in `directory`. It also serves that directory as static files."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.request_paths = []
        """The path of each GET request."""
        self.credentials = None
        """The `user:password` that GET requests must send, or `None` to require no authentication."""
        super().__init__(functools.partial(_IndexHandler, directory=directory))
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/simple"

    def publish(self, name, version="1.0", **options):
        """Add a wheel, built by `make_wheel` with `options`, and return its path."""
        return make_wheel(self.directory, name, version, **options)


class _IndexHandler(QuietHandler, SimpleHTTPRequestHandler):
    """Serves the project pages and files of an `PackageIndex`, and accepts uploads."""

    def do_GET(self):
        self.server.request_paths.append(self.path)
        credentials = self.server.credentials
        if credentials and self.headers["Authorization"] != f"Basic {base64.b64encode(credentials.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            return self.end_headers()
        if not self.path.startswith("/simple/"):
            return super().do_GET()
        wheels = sorted(self.server.directory.glob(f"{self.path.split('/')[2].replace('-', '_')}-*.whl"))
        self.send_response(200 if wheels else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        for wheel in wheels:
            checksum = hashlib.sha256(wheel.read_bytes()).hexdigest()
            self.wfile.write(f'<a href="/{wheel.name}#sha256={checksum}">{wheel.name}</a>'.encode())

    def do_POST(self):
        """Store the file of a multipart upload in the index directory."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        file_part = next(part for part in form.walk() if part.get_filename())
        (self.server.directory / file_part.get_filename()).write_bytes(file_part.get_payload(decode=True))
        self.send_response(200)
        self.end_headers()
