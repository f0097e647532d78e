"""A loopback server in the place of a model's host."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.support.needs import shared_data


def recorded(name):
    return (shared_data("streams") / name).read_bytes()


def events(*data):
    """An event stream of these objects; a string is sent as it is."""
    return "".join(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in data).encode()


class ModelHost(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = None
        """In the place of `answer`: a function from each request's JSON to its reply's bytes or `(body, status)`."""
        self.may_go_on = threading.Event()

    def answer(self, body, status=200, headers=None, *, withheld=b"", broken=False):
        """`withheld` follows the body once `may_go_on` is set. A `broken` reply is shorter than it says."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.reply = SimpleNamespace(body=body, status=status, headers=headers or {}, withheld=withheld, broken=broken)

    @property
    def sent(self):
        return self.requests[-1].json


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(SimpleNamespace(path=self.path, headers=self.headers, json=body))
        if self.server.script:
            scripted = self.server.script(body)
            self.server.answer(*scripted if isinstance(scripted, tuple) else [scripted])
        reply = self.server.reply
        self.send_response(reply.status)
        self.send_header("content-type", "text/event-stream" if reply.status == 200 else "application/json")
        self.send_header("content-length", str(len(reply.body) + len(reply.withheld) + reply.broken))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)
        if reply.withheld and self.server.may_go_on.wait(60):
            self.request.send(reply.withheld)

    def log_message(self, *_):
        """Keep the tests' output clean."""


@contextmanager
def model_host():
    with ModelHost() as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.may_go_on.set()
            host.shutdown()
