"""OpenAI's own address, answered on loopback, and the check of a request against the SDK's own types."""

import ssl
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from functools import cache
from types import UnionType
from typing import Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

import trustme
from typing_extensions import is_typeddict

from tests.support.model_host import ModelHost, events


class _Proxy(ModelHost):
    """An HTTPS proxy that connects to nothing: it ends each tunnel itself, and answers as the host."""

    def __init__(self):
        super().__init__()
        self.authority = trustme.CA()
        self.tunnels = []
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert("api.openai.com", "eu.api.openai.com").configure_cert(self._tls)

    def finish_request(self, connection, address):
        with connection.makefile("rb") as head:
            self.tunnels.append(head.readline().split()[1].decode())
            while head.readline().strip():
                pass
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError), self._tls.wrap_socket(connection, server_side=True) as tunnel:
            super().finish_request(tunnel, address)

    def http_client(self):
        import openai

        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.authority.configure_trust(trust)
        return openai.DefaultAsyncHttpxClient(proxy=self.url, verify=trust, trust_env=False)

    def environment(self, folder):
        """The variables that bring another process here, as they would to a company's gateway."""
        self.authority.cert_pem.write_to_path(certificate := folder / "authority.pem")
        proxies = {"https_proxy": self.url, "all_proxy": "", "no_proxy": ""}
        return proxies | {name.upper(): value for name, value in proxies.items()} | {"SSL_CERT_FILE": str(certificate)}


@contextmanager
def openai_host():
    with _Proxy() as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()


def response(*items, deltas=(), **fields):
    """A made-up stream of the Responses API."""
    whole = {"status": "completed", "output": items, "usage": {"input_tokens": 10, "output_tokens": 5}, **fields}
    done = ({"type": "response.output_item.done", "item": item} for item in items)
    return events(*deltas, *done, {"type": f"response.{whole['status']}", "response": whole})


def said(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **fields}


def assert_fits_the_sdk(sent):
    """No field that the SDK's types lack, none missing that they require, and each of the right type."""
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    kind = ResponseCreateParamsStreaming if sent.path.endswith("/responses") else CompletionCreateParamsStreaming
    assert not [name for name, value in sent.json.items() if not _fits(value, _fields(kind).get(name))], sent.json
    assert _fits(sent.json, kind), sent.json


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _fits(value, kind):
    """pydantic would skip unknown keys, and checks an `Iterable` only when it is read."""
    origin, inner = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, NotRequired) or hasattr(kind, "__metadata__"):
        return _fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in inner)
    if origin is Literal:
        return value in inner
    if is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        named = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return named and all(_fits(each, fields[name]) for name, each in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(_fits(each, inner[1]) for each in value.values())
    if origin in (list, Iterable) or getattr(origin, "__name__", "") in ("Sequence", "SequenceNotStr"):
        return isinstance(value, list) and all(_fits(each, inner[0]) for each in value)
    return isinstance(kind, type) and isinstance(value, (int, float) if kind is float else kind)
