"""The base classes of the HTTP servers that tests start on the loopback interface."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port in a background thread from construction until `stop()` or the end of a `with` block."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler_class, tls_context=None):
        super().__init__(("127.0.0.1", 0), handler_class)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.origin = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.stopping = threading.Event()
        """Set by `stop()`, so that a handler which simulates a hang can return."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def __exit__(self, *exception_info):
        self.stop()

    def handle_error(self, request, client_address):
        """Ignore handler errors, because many tests disconnect or kill the client."""


class QuietHandler(BaseHTTPRequestHandler):
    """A request handler that writes no log lines."""

    def log_message(self, *args):
        pass
