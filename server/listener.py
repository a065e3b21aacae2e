"""Takes the port. This comes before the slow imports, so that a port in use is reported at once."""

import ipaddress
import socket

from .keys import KEYS_VARIABLE


def listen(host: str, port: int, *, beyond_loopback: bool = False) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        # IPv4 first where a name has both: clients of `localhost` all try it.
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not (beyond_loopback or is_loopback(str(address[0]))):
            raise OSError(
                f"anyone who can reach it could use the server; set {KEYS_VARIABLE} or "
                "--api-keys-file, or give --allow-keyless if something else guards it"
            )
        both = family == socket.AF_INET6 and address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=2048, dualstack_ipv6=both)
    except UnicodeError:  # Python encodes a name before it looks it up.
        raise OSError(f"cannot listen on {host!r}: it is neither an address nor a name") from None
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise OSError(error.errno, f"cannot listen on {host} port {port}: {reason}") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
