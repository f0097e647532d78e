"""A server of protocol version 2025-06-18, written out by hand to send what the official one never would."""

import json
import sys

RESULTS = {
    "structured": {"content": [], "structuredContent": {"n": 1}},
    "mixed": {
        "content": [
            {"type": "resource", "resource": {"uri": "file:///notes", "text": "Notes."}},
            {"type": "resource_link", "uri": "file:///log", "name": "log"},
            {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        ]
    },
    "refusing": None,
    "enable": {"content": []},
}
FAULTY_SCHEMA = {"type": "object", "properties": {"any": {"$ref": "#/nowhere"}}}


def answer(method, parameters):
    if method == "initialize":
        about = {"name": "old", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        page = int(parameters.get("cursor") or 0)
        more = {"nextCursor": str(page + 1)} if page + 1 < len(RESULTS) else {}
        return {"tools": [{"name": list(RESULTS)[page], "inputSchema": FAULTY_SCHEMA}], **more}
    if parameters.get("name") == "enable":  # though it never said that its list may change
        RESULTS["metrics"] = {"content": [{"type": "text", "text": "All is well."}]}
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}), flush=True)
    return RESULTS[parameters["name"]] if method == "tools/call" else None


if __name__ == "__main__":
    print("A banner that is not JSON", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Not today"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
