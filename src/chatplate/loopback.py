"""Addresses that only this machine can reach."""

import socket
from functools import lru_cache
from ipaddress import ip_address

from chatplate.errors import Error


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Error(f"cannot listen on {host}:{port}: {error.strerror}") from None
