"""Tell local hosts from those on the internet."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private(host: str) -> bool:
    """Whether a host is on this machine or its own network. A name without dots is not on the internet."""
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host
