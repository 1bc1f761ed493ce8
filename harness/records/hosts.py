"""Keeps host names and IP addresses out of a result directory, which may go to anonymous review."""

import ipaddress
import platform
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from harness_datasets.support.hashes import compute_digest

REDACTED_HOST = "host.invalid"
"""In a reserved domain, so that a stored command cannot reach another machine by this name."""
PUBLIC_DOMAINS = (
    "github.com",
    "githubusercontent.com",
    "huggingface.co",
    "openai.com",
    "pytorch.org",
    "ray.io",
    "localhost",
    "invalid",
)
"""Domains that identify no user and are kept, since they make an error message more useful."""

_NAME = r"[\w-]+(?:\.[\w-]+)*"
_ADDRESS = re.compile(
    rf"(?<=\w://)(?:[^\s/@'\"]+@)?(?P<url>{_NAME})"
    rf"|(?<=\bhost=')(?P<argument>{_NAME})"  # As urllib3's errors have it.
    r"|(?<![\w.])(?P<ip>\d{1,3}(?:\.\d{1,3}){3}|[0-9a-fA-F]{4}(?::[0-9a-fA-F]{0,4}){2,7})(?!\w|\.\d)"
)


def pseudonymize_addresses(text: str) -> str:
    """Replace each private URL host and IP address by a hash, so that two config values stay distinct."""
    return _replace_addresses(text, lambda host: f"host-{compute_digest(host.casefold())[:6]}.invalid")


def redact_addresses(text: str) -> str:
    """Replace each private URL host and IP address by REDACTED_HOST."""
    return _replace_addresses(text, lambda host: REDACTED_HOST)


def redact_hosts(text: str, extra_hosts: Iterable[str] = ()) -> str:
    """Apply `redact_addresses`, and redact the host names of this machine, the Ray nodes and `extra_hosts`."""
    machines = {platform.node(), *_list_cluster_hosts(), *extra_hosts}
    names = machines | {name.partition(".")[0] for name in machines if not name[:1].isdigit()}
    names |= {match["url"] for match in _ADDRESS.finditer(text) if "." in (match["url"] or "")}
    text = redact_addresses(text)
    for name in sorted(filter(_is_private, names - {""}), key=len, reverse=True):
        text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?:\.[\w-]+)*(?![\w-])", REDACTED_HOST, text)
    return text


def _replace_addresses(text: str, make_replacement: Callable[[str], str]) -> str:
    def replace_match(match: re.Match[str]) -> str:
        host = match["url"] or match["argument"] or match["ip"]
        is_address = not match["ip"] or _parse_ip_address(host) is not None
        return make_replacement(host) if is_address and _is_private(host) else match[0]

    return _ADDRESS.sub(replace_match, text)


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _is_private(host: str) -> bool:
    if address := _parse_ip_address(host):
        return not (address.is_loopback or address.is_unspecified)
    return not any(f".{host.casefold()}".endswith(f".{domain}") for domain in PUBLIC_DOMAINS)


def _list_cluster_hosts() -> list[str]:
    """Return the host names of all Ray nodes, dead ones included, or [] if Ray is not connected."""
    with suppress(Exception):  # A lost cluster must not keep a failure from being stored.
        if (ray := sys.modules.get("ray")) and ray.is_initialized():
            return [node["NodeManagerHostname"] for node in ray.nodes()]
    return []
