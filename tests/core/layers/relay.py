"""A relay on loopback between a client and its database, which breaks when it is told to."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def relay_to(address):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = Relay(address, listener)
        try:
            yield relay
        finally:
            relay.cut()
            listener.shutdown(socket.SHUT_RDWR)
            for thread in relay.threads:
                thread.join()


class Relay:
    def __init__(self, address, listener):
        self._port = urlsplit(address).port
        self.address = address.replace(f":{self._port}", f":{listener.getsockname()[1]}")
        self.threads, self._sockets = [], []
        self._trap = None
        self._down = False
        self.sprung = threading.Event()
        self.let_through = threading.Event()
        self.answered = threading.Event()
        self._spawn(self._accept, listener)

    def lose(self, what, marker, stay_down=False):
        """Break the connection of the next request that holds `marker`.

        What is lost is the "request", its "reply", or "time": the request arrives only after `let_through`.
        """
        self._trap = (what, marker.encode(), stay_down)
        self.sprung.clear()

    def cut(self):
        """Break every connection, and refuse new ones until `mend`."""
        self._down = True
        self.let_through.set()
        _shut(*self._sockets)

    def mend(self):
        self._down = False

    def _spawn(self, target, *arguments):
        self.threads.append(thread := threading.Thread(target=target, args=arguments, daemon=True))
        thread.start()
        return thread

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                self._spawn(self._serve, listener.accept()[0])

    def _serve(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            self._sockets += [client, server]
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._down:
                return
            trapped = threading.Event()
            replies = self._spawn(self._pass_replies, server, client, trapped)
            with suppress(OSError):
                self._pass_requests(client, server, trapped, replies)
            _shut(client, server)
            replies.join()

    def _pass_requests(self, client, server, trapped, replies):
        while data := client.recv(1 << 20):
            if self._trap is None or self._trap[1] not in data:
                server.sendall(data)
                continue
            (what, _, stay_down), self._trap = self._trap, None
            trapped.set()
            self.sprung.set()
            if what == "time":
                _shut(client)
                self.let_through.wait()
            if what != "request":
                server.sendall(data)
                replies.join()
            if stay_down:
                self.cut()
            return

    def _pass_replies(self, server, client, trapped):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if trapped.is_set():
                    self.answered.set()
                    return
                client.sendall(data)
        _shut(client)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
