"""Which addresses are this machine's own."""

import ipaddress
from urllib.parse import urlsplit


def is_on_this_host(url: str) -> bool:
    """A proxy would take such an address for its own, and would be sent the token or key."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
