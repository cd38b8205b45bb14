"""A web proxy on loopback that notes each request, and answers it itself."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_GET = do_POST = do_PUT = do_CONNECT = answer

    def log_message(self, *_):
        pass


@contextmanager
def mock_proxy():
    """It has `url`, `requests`, the `variables` that send everything to it, and its answer's `status` and `body`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.requests, proxy.status, proxy.body = [], 502, b""
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        proxy.variables = dict.fromkeys(VARIABLES, proxy.url) | {"no_proxy": "", "NO_PROXY": ""}
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
