"""Reaching an HTTP destination through the proxy that is configured for it."""

import base64
import http.client
import socket

from cxr_node.faults import Unavailable
from cxr_node.settings.destinations import Proxy
from cxr_node.settings.fields import Secret


def basic_credentials(username: str | None, password: Secret) -> str:
    """The value of an Authorization or Proxy-Authorization header (RFC 7617)."""
    return f"Basic {base64.b64encode(f'{username}:{password.reveal()}'.encode()).decode()}"


def proxy_headers(proxy: Proxy) -> dict[str, str]:
    """What a request that the proxy itself reads must carry."""
    if not proxy.password:
        return {}
    return {"Proxy-Authorization": basic_credentials(proxy.username, proxy.password)}


def open_tunnel(connection: socket.socket, proxy: Proxy, address: str) -> None:
    """Have the proxy join this connection to `address`, so that TLS runs from end to end."""
    headers = {"Host": address, **proxy_headers(proxy)}
    lines = [f"CONNECT {address} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    connection.sendall("\r\n".join(lines).encode())
    with http.client.HTTPResponse(connection, method="CONNECT") as answer:
        try:
            answer.begin()
        except http.client.HTTPException as error:
            raise Unavailable(f"the proxy at {proxy.host} gave no HTTP answer") from error
    if answer.status // 100 != 2:
        raise Unavailable(f"the proxy at {proxy.host} answered with HTTP {answer.status}")
