"""Reads a Redis URL. A mistyped password can land in any part of it, so errors quote none."""

import math
import re
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from redis.connection import parse_url

from turnstate.backends.contract import Password
from turnstate.errors import StorageError

Address = tuple[str, int]

RISKS = ("lost-writes", "eviction", "hidden-settings")
_OPTIONS = (
    *("accept", "db", "username", "password", "socket_timeout"),
    *("sentinel_username", "sentinel_password"),
    *("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname"),
)
_VERIFIES = {"required": True, "optional": True, "none": False}


@dataclass(frozen=True)
class Target:
    addresses: list[Address]
    """The server, or else the Sentinels."""
    service: str
    """The primary's name among the Sentinels, if there are any."""
    db: int
    secure: bool
    timeout: float
    accepted: frozenset[str]
    options: dict[str, Any] = field(repr=False)
    password: Password | None = field(repr=False)

    @property
    def location(self) -> str:
        scheme = ("rediss" if self.secure else "redis") + ("+sentinel" if self.service else "")
        hosts = ",".join(
            f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in self.addresses
        )
        return f"{scheme}://{hosts}/{self.service and quote(self.service) + '/'}{self.db}"

    @cached_property
    def durable(self) -> bool:
        return "lost-writes" not in self.accepted

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        if not self.secure:
            return None
        option = self.options.get
        try:
            context = ssl.create_default_context(cafile=option("ssl_ca_certs"))
            if option("ssl_certfile"):
                # Without a password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(self.options["ssl_certfile"], option("ssl_keyfile"), "")
        except OSError as error:
            raise StorageError(
                f"Cannot load ssl_ca_certs, ssl_certfile or ssl_keyfile of {self.location}: {error}"
            ) from error
        context.check_hostname = option("verify", True) and option("ssl_check_hostname", True)
        if not option("verify"):
            context.verify_mode = ssl.CERT_NONE
        return context


def parse(url: str, password: Password | None = None) -> Target:
    scheme, _, rest = url.strip().partition("://")
    scheme, _, kind = scheme.lower().replace("valkey", "redis").partition("+")
    if scheme not in ("redis", "rediss") or kind not in ("", "cluster", "sentinel"):
        raise ValueError("A Redis URL starts with redis://, rediss:// (TLS) or redis+sentinel://.")
    options = _split(f"{scheme}://{rest}", sentinel=kind == "sentinel")
    if options is None:
        raise ValueError(
            "Write a Redis URL as redis://user:password@host:port/number?option=value, or as "
            "redis+sentinel://user:password@host:port,host:port/primary/number?option=value, with "
            f"/ ? # @ [ ] in the password percent-encoded. Its options are {', '.join(_OPTIONS)}."
        )
    if kind != "sentinel" and any(name.startswith("sentinel_") for name in options):
        raise ValueError("This Redis URL has Sentinel options, so it must be redis+sentinel://.")
    if scheme == "redis" and any(name.startswith("ssl_") for name in options):
        raise ValueError("This Redis URL has TLS options, so it must start with rediss://.")
    if not options["accept"].issubset(RISKS):
        raise ValueError(f"In a Redis URL, accept= takes any of {', '.join(RISKS)}.")
    timeout = options.get("socket_timeout", 5)
    if not 0 < timeout < math.inf:
        raise ValueError("In a Redis URL, socket_timeout= takes a number of seconds above 0.")
    verify = _VERIFIES.get(options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_"))
    if verify is None:
        raise ValueError("In a Redis URL, ssl_cert_reqs= takes required or none.")
    return Target(
        addresses=options["addresses"],
        service=options["service"],
        db=options.get("db", 0),
        secure=scheme == "rediss",
        timeout=timeout,
        accepted=options["accept"],
        options={**options, "verify": verify},
        password=password,
    )


def _split(url: str, *, sentinel: bool) -> dict[str, Any] | None:
    """None if it is malformed. Raising here would chain an error that quotes the URL."""
    form = re.fullmatch(r"(\w+://(?:[^/?#]*@)?)([^/?#]*)([^?#]*)(\?[^#@]*)?", url)
    # redis-py takes a path that is no number for database 0.
    path = form and re.fullmatch(("/([^/@]+)" if sentinel else "()") + "(/[0-9]*/?)?", form[3])
    if not form or not path or ("," in form[2] and not sentinel):
        return None
    addresses = []
    try:
        for host in form[2].split(","):
            one = f"{form[1]}{host}{path[2] or ''}{form[4] or ''}"
            options: dict[str, Any] = dict(parse_url(one))  # type: ignore[no-untyped-call]
            (name := options.get("host", "localhost")).encode("idna")
            addresses.append((name, options.get("port", 26379 if sentinel else 6379)))
    except ValueError:
        return None
    query = parse_qsl(urlsplit(one).query, keep_blank_values=True)
    if any(name not in _OPTIONS for name, _ in query):
        return None
    risks = frozenset(r for name, value in query if name == "accept" for r in value.split(","))
    return {**options, "accept": risks, "addresses": addresses, "service": unquote(path[1])}
