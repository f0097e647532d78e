"""Which requests go through the proxy that the environment names."""

from __future__ import annotations

import ipaddress
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


def is_proxied(url: str) -> bool:
    address = urlsplit(url)
    return bool(getproxies().keys() & {address.scheme, "all"}) and not proxy_bypass(address.hostname or "")


def is_this_machine(url: str) -> bool:
    """A proxy would look for such a host on its own machine."""
    name = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return f".{name}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified
