"""Settings that are written as text: durations, sizes, addresses, networks and URLs.

Each `parse` raises ValueError with a message that can be shown to the person who wrote the value.
"""

import base64
import ipaddress
import math
import re
from typing import Self
from urllib.parse import quote, unquote, urlsplit

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"{_NUMBER}\s*(ms|s|m|h|d)\s*")
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class Duration(float):
    """Seconds, above zero."""

    @classmethod
    def parse(cls, value: object) -> Self:
        text = str(value).strip()
        try:
            seconds = float(text)
        except ValueError:
            if not text or _DURATION_PART.sub("", text):
                raise ValueError(
                    f"{text!r} is not a duration; write it like 250ms, 2s, 5m or 1h30m"
                ) from None
            seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION_PART.findall(text))
        if not math.isfinite(seconds) or seconds < 0 or (seconds == 0 and cls is Duration):
            raise ValueError(f"{text!r} is not a duration above zero")
        return cls(seconds)

    def __str__(self) -> str:
        for unit in ("d", "h", "m", "s"):
            if self and self % _SECONDS[unit] == 0:
                return f"{self / _SECONDS[unit]:g}{unit}"
        return f"{self * 1000:g}ms" if 0 < self < 1 else f"{self:g}s"


class Delay(Duration):
    """A duration that may be zero."""


class Size(int):
    """Bytes, above zero."""

    @classmethod
    def parse(cls, value: object) -> Self:
        match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", str(value).strip().lower())
        size = float(match[1]) * _BYTES.get(match[2], 0) if match else 0
        if not 1 <= size < math.inf:
            raise ValueError(f"{value!r} is not a size; write it like 512KiB, 64MiB or 1GiB")
        return cls(size)

    def __str__(self) -> str:
        for unit in ("GiB", "MiB", "KiB"):
            if self % _BYTES[unit.lower()] == 0:
                return f"{self // _BYTES[unit.lower()]}{unit}"
        return f"{self:d}B"


class OptionalText(str):
    """Text for a setting that `off` unsets. In a plain `str` setting, `off` is just text."""

    @classmethod
    def parse(cls, value: object) -> Self:
        if not (text := str(value).strip()):
            raise ValueError("needs a value, or `off`")
        return cls(text)


class Address:
    """A host and port to listen on. Port 0 takes any free one."""

    def __init__(self, host: str, port: int) -> None:
        self.host = host
        self.port = port

    @classmethod
    def parse(cls, value: object) -> Self:
        match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:/\s\[\]]+)):(\d{1,5})", str(value).strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{value!r} is not an address; write it like 127.0.0.1:8800")
        return cls(match[1] or match[2], int(match[3]))

    @property
    def canonical_host(self) -> str:
        """The same for `localhost` and for the address that it stands for."""
        return "127.0.0.1" if self.host.lower() == "localhost" else self.host

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class IpRange:
    """One IP address, or a range of them."""

    def __init__(self, network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> None:
        self._network = network

    @classmethod
    def parse(cls, value: object) -> Self:
        try:
            return cls(ipaddress.ip_network(str(value).strip(), strict=False))
        except ValueError:
            raise ValueError(f"{value!r} is not an IP address or a range like 10.0.0.0/8") from None

    def __contains__(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        return (getattr(address, "ipv4_mapped", None) or address) in self._network

    def __str__(self) -> str:
        return str(self._network)


class UpstreamUrl:
    """`http[s]://[user:password@]host[:port][/base]`, or `unix:/socket[:/base]`.

    Its text form leaves out the credentials, and no error quotes the URL for the same reason.
    """

    def __init__(self, url: str) -> None:
        self.socket_path: str | None = None
        self.authorization: str | None = None
        if url.startswith("unix:"):
            socket_path, _, base_path = url.removeprefix("unix:").removeprefix("//").partition(":")
            if not socket_path or base_path[:1] not in ("", "/"):
                raise ValueError("write a Unix socket like unix:/run/llm.sock")
            self.socket_path = socket_path
            url = f"http://localhost{base_path}"
        try:
            parts = urlsplit(url)
            port = parts.port
            host = (parts.hostname or "").encode("idna").decode()
        except ValueError:
            raise ValueError("the URL's host or port is not valid") from None
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
            raise ValueError("write the URL like http://127.0.0.1:8000 or unix:/run/llm.sock")
        if parts.query or parts.fragment:
            raise ValueError("the URL may have a base path, but no query or fragment")
        self.tls = parts.scheme == "https"
        self.host = host
        self.port = port or (443 if self.tls else 80)
        self.base_path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self.authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        if parts.username is not None:
            secret = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self.authorization = f"Basic {base64.b64encode(secret.encode()).decode()}"

    @classmethod
    def parse(cls, value: object) -> Self:
        return cls(str(value).strip())

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"

    def __str__(self) -> str:
        if self.socket_path:
            return f"unix:{self.socket_path}" + (f":{self.base_path}" if self.base_path else "")
        return self.origin + self.base_path
