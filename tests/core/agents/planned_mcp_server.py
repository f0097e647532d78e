"""An MCP server over HTTP, in a thread, whose lists, results and faults a test decides."""

import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def listed(*names, **more):
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}


def text(words):
    return {"type": "text", "text": words}


def embedded(name, media_type):
    return {"type": "resource", "resource": {"uri": f"file:///{name}", "mimeType": media_type, "blob": "AAAA"}}


class Host(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def planned(pages, run=lambda name: {"content": [text(f"ran {name}")]}, *, changes=False, before=None, **about):
    """Yields the URL and a count of each method. `pages` maps a cursor to a page, and `run` a name to a result.

    `before(method, name)` may give "drop" to close the socket, or a status and its headers, in place of an answer.
    """
    seen = Counter()

    def answer(method, parameters):
        if method == "initialize":
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": changes}},
                "serverInfo": {"name": "planned", "version": "1"},
                **about,
            }
        if method == "tools/list":
            return pages.get(parameters.get("cursor"))
        return run(parameters["name"]) if method == "tools/call" else None

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
            method, parameters = asked["method"], asked.get("params") or {}
            seen[method] += 1
            fault = before and before(method, parameters.get("name"))
            if fault == "drop":
                return
            status, headers = fault or (200 if "id" in asked else 202, {"content-type": "application/json"})
            result = None if fault else answer(method, parameters)
            outcome = {"result": result} if result else {"error": {"code": -32602, "message": "Unknown"}}
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            if status == 200:
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **outcome}).encode())

        def log_message(self, *_):
            pass

    with Host(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{host.server_port}/mcp", seen
        finally:
            host.shutdown()


RICH_RESULTS = {
    "summary": {"content": [text("1 row")], "structuredContent": {"rows": [{"title": "kettle"}]}},
    "picture": {"content": [text("Here."), embedded("a.png", "image/png")]},
    "report": {"content": [embedded("Q3%20report.pdf", "Application/PDF; version=1.7")]},
    "sound": {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}, embedded("b", "audio/mpeg")]},
    "archive": {"content": [embedded("a.zip", "application/zip")]},
    "chart": {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}], "structuredContent": {"n": 2}},
}


def rich(**about):
    return planned({None: listed(*RICH_RESULTS)}, RICH_RESULTS.get, **about)
