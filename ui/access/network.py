"""Where a request comes from: its address, the name it asked for, and the page that sent it.

Not uvicorn's ProxyHeadersMiddleware: it overwrites the peer's address, which the proxy mode authenticates.
"""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from vlmdiff.config.server import AccessConfig


def _parsed(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        parsed = ipaddress.ip_address(address.strip().strip("[]"))
    except ValueError:
        return None
    return getattr(parsed, "ipv4_mapped", None) or parsed


def is_loopback(host: str) -> bool:
    parsed = _parsed(host)
    return parsed.is_loopback if parsed else host.lower() == "localhost"


def is_trusted_proxy(address: str, config: AccessConfig) -> bool:
    if config.trusted_proxies is None:
        return is_loopback(address)
    parsed = _parsed(address)
    return parsed is not None and any(parsed in network for network in config.trusted_proxies)


def peer_of(request: HTTPConnection) -> str:
    return request.client.host if request.client else ""


def address_of(request: HTTPConnection, config: AccessConfig) -> str:
    """The nearest hop that is not a trusted proxy. A client can forge the hops before that."""
    forwarded = ",".join(request.headers.getlist("x-forwarded-for")).split(",")
    hops = [peer_of(request), *filter(None, map(str.strip, reversed(forwarded)))]
    address = next((hop for hop in hops if not is_trusted_proxy(hop, config)), hops[-1])
    parsed = _parsed(address)
    if parsed and parsed.version == 6:  # One subscriber usually has a whole /64.
        return str(ipaddress.ip_network((parsed, 64), strict=False))
    return str(parsed or address)[:64]


def first_value(headers: Headers, name: str) -> str:
    return headers.get(name, "").partition(",")[0].strip()


def public_host(headers: Headers) -> str:
    return first_value(headers, "x-forwarded-host") or headers.get("host", "")


def is_for_this_machine(headers: Headers, config: AccessConfig) -> bool:
    """Guards a server with no log-in against DNS rebinding, and against being put behind a proxy."""
    if "x-forwarded-for" in headers and not config.hosts:
        return False
    allowed = {name.lower() for name in config.hosts}
    try:
        names = [urlsplit(f"//{host}").hostname or "" for host in (headers.get("host"), public_host(headers))]
    except ValueError:
        return False
    return all(is_loopback(name) or name in allowed for name in names)


def is_from_another_site(request: HTTPConnection) -> bool:
    """Following a link here is allowed, because the other site cannot read the answer."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        link = request.scope["method"] == "GET" and headers.get("sec-fetch-mode") == "navigate"
        return site not in ("same-origin", "none") and not link
    origin = headers.get("origin")  # browsers send Sec-Fetch-Site only to HTTPS and loopback
    return origin is not None and origin.partition("://")[2].lower() != public_host(headers).lower()
