"""Where a store is, and what the driver needs to connect there."""

import math
import os
import re
import ssl
from typing import Any
from urllib.parse import quote, urlencode

from turnstate.backends.postgres import parameters
from turnstate.errors import StorageError

Host = tuple[str | None, int]
"""A name, or None for the driver's default, and a port."""

_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


class Address:
    def __init__(self, url: str) -> None:
        self._in_url = parameters.from_url(url)
        given = self._given = parameters.with_defaults(self._in_url)
        for name, choices in parameters.CHOICES.items():
            if name in given and given[name] not in choices:
                advice = f"Use one of {', '.join(choices)}" if choices else "Remove it"
                raise ValueError(f"The driver does not support this {self._name(name)}. {advice}.")

        self.schema = given.get("schema", "turnstate")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", self.schema):
            raise ValueError("The URL's schema must be 1 to 63 ASCII letters, digits, _ or -.")
        self.pool_size = math.ceil(self._number("pool_size", 8))
        self.connect_timeout = self._number("connect_timeout", 10)
        self.command_timeout = self._number("command_timeout", 10)
        self.hosts = self._hosts()
        self.location = self._location()

        given.setdefault("application_name", "turnstate")
        if len(self.hosts) > 1:
            given.setdefault("target_session_attrs", "primary")
        if given.get("channel_binding") == "require":
            if any(not host or host.startswith("/") for host, _ in self.hosts):
                raise ValueError(f"{self._name('channel_binding')} needs a host with TLS.")
            # asyncpg has no channel binding. A verified certificate keeps out the same impostor.
            given["sslmode"] = "verify-full"
            given.setdefault("sslrootcert", "system")

    def arguments(self) -> dict[str, Any]:
        """For `asyncpg.connect`, but for the host. Certificates are read anew: they are rotated."""
        given = self._given
        insists = given.get("sslmode", "").startswith(("require", "verify"))
        for name in _TLS_FILES:
            path = given.get(name, "system")
            needed = path != "system" and (insists or name in self._in_url)
            if needed and not os.access(path, os.R_OK):
                raise StorageError(f"{self._name(name)}, the file {path!r}, cannot be read.")
        query = urlencode({name: given[name] for name in given.keys() & parameters.FOR_DRIVER})
        context = self._system_trust() if given.get("sslrootcert") == "system" else None
        return {"dsn": f"postgresql://?{query}", "ssl": context}

    def _hosts(self) -> list[Host]:
        names = self._given.get("host", "").split(",")
        ports = self._given.get("port", "").split(",")
        ports *= len(names) if len(ports) == 1 else 1
        if len(ports) != len(names) or not all(re.fullmatch("[0-9]{0,5}", p) for p in ports):
            raise ValueError(f"{self._name('port')} must be one number, or one for each host.")
        hosts: list[Host] = []
        for name, port in zip(names, ports, strict=True):
            if parts := parameters.HOST.fullmatch(name):  # else a bare IPv6 address
                name, port = parts[1].strip("[]"), parts[2] or port
            hosts.append((name or None, int(port or 5432)))
        return hosts

    def _location(self) -> str:
        given = self._given
        user, database = (quote(given.get(name, ""), safe="") for name in ("user", "dbname"))
        hosts = ",".join(
            (f"[{name}]" if name and ":" in name else quote(name or "", safe=""))
            + (f":{port}" if port != 5432 else "")
            for name, port in self.hosts
        )
        query = {name: given[name] for name in ["options"] if name in self._in_url}
        query["schema"] = self.schema
        return f"postgresql://{user}{user and '@'}{hosts}/{database}?{urlencode(query)}"

    def _system_trust(self) -> ssl.SSLContext:
        """libpq's `sslrootcert=system`, which asyncpg would take for a file's name."""
        given = self._given
        context = ssl.create_default_context()
        context.set_alpn_protocols(["postgresql"])
        if given.get("ssl_min_protocol_version") == "TLSv1.3":
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        try:
            if revoked := self._file("sslcrl", "root.crl"):
                context.load_verify_locations(revoked)
                context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
            if certificate := self._file("sslcert", "postgresql.crt"):
                key = self._file("sslkey", "postgresql.key")
                context.load_cert_chain(certificate, key, given.get("sslpassword", ""))
        except OSError as error:
            raise StorageError(f"sslcert, sslkey or sslcrl is unusable: {error}") from None
        return context

    def _file(self, name: str, default: str) -> str | None:
        path = os.path.expanduser(f"~/.postgresql/{default}")
        return self._given.get(name, path if os.path.exists(path) else None)

    def _number(self, name: str, default: float) -> float:
        """To libpq zero means no limit. Every call of ours has one, so it means the default."""
        text = self._given.get(name, "0")
        if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text):
            raise ValueError(f"{self._name(name)} must be a positive number.")
        return float(text) or default

    def _name(self, name: str) -> str:
        """A parameter as the user wrote it."""
        variable = parameters.VARIABLES.get(name, "")
        return variable if name not in self._in_url and variable in os.environ else name
