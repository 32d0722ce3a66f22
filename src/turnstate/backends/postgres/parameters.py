"""Gathers connection parameters as libpq does: from the URL, a service file, then `PG*`.

No error from here quotes a part of a password.
"""

import configparser
import os
import re
from urllib.parse import unquote

_URL = re.compile(
    r"[\w+]+://(?:(?P<login>[^/?#]*)@)?(?P<hosts>[^/?#@]*)"
    r"(?:/(?P<database>[^?#@]*))?(?:\?(?P<query>[^#]*))?"
)
HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d{0,5}))?")
_MALFORMED = (
    "This is not a valid PostgreSQL URL. Write postgresql://user:password@host:port/database, "
    "and percent-encode any of / ? # @ % in the password."
)

FOR_DRIVER = {
    *("dbname", "user", "password", "passfile", "options", "application_name"),
    *("target_session_attrs", "krbsrvname", "gsslib", "sslnegotiation"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
CHOICES = {
    "sslmode": ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"],
    "channel_binding": ["disable", "prefer", "require"],
    # The driver cannot do what the rest ask for, and to ignore them would be less safe.
    "gssencmode": ["disable", "prefer"],
    "sslcertmode": ["allow"],
    "hostaddr": [],
    "require_auth": [],
    "requirepeer": [],
    "sslcrldir": [],
}
_LIBPQ = {*FOR_DRIVER, *CHOICES, "host", "port", "service", "connect_timeout"}
VARIABLES = {name: "PG" + name.replace("_", "").upper() for name in _LIBPQ - {"sslpassword"}} | {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
}
_KNOWN = {
    *_LIBPQ,
    *("schema", "pool_size", "command_timeout", "database", "ssl"),
    # These tune other clients, and have no bearing on where we connect or how safely.
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "fallback_application_name", "load_balance_hosts"),
    *("sslcompression", "sslsni", "uselibpqcompat", "pgbouncer", "pool_mode", "supa", "workaround"),
    *("connection_limit", "pool_timeout", "socket_timeout", "pool_max_conns", "pool_min_conns"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"),
    *("search_path", "currentSchema", "timezone", "TimeZone"),
}


def from_url(url: str) -> dict[str, str]:
    match = _URL.fullmatch(url.strip())
    if match is None:
        raise ValueError(_MALFORMED)
    login, hosts, database, query = match.groups("")
    names, ports = [], []
    for host in hosts.split(","):
        if not (parts := HOST.fullmatch(host)) or int(parts[2] or 0) > 65_535:
            raise ValueError(_MALFORMED)
        names.append(parts[1])
        ports.append(parts[2] or "")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    given = {unquote(name): unquote(value) for name, _, value in pairs}
    for name in given.keys() - _KNOWN:
        # With a raw ? or & in a password, the name would be a piece of it.
        if "@" in query or "password=" in query:
            raise ValueError(f"{_MALFORMED} Or else one of its parameters is unknown.")
        raise ValueError(f"The PostgreSQL URL has the unknown parameter {name!r}. Remove it.")

    user, _, password = login.partition(":")
    found = {"user": user, "password": password, "host": ",".join(names), "dbname": database}
    found = {name: unquote(value) for name, value in found.items()}
    found["port"] = ",".join(ports) if any(ports) else ""
    found["dbname"] = given.get("database") or found["dbname"]
    switch = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
    found["sslmode"] = switch.get(given.get("ssl", "").lower(), given.get("ssl", ""))
    return {name: value for name, value in [*found.items(), *given.items()] if value}


def with_defaults(given: dict[str, str]) -> dict[str, str]:
    found = {name: os.environ[key] for name, key in VARIABLES.items() if os.environ.get(key)}
    if os.environ.get("PGREQUIRESSL", "").startswith("1"):
        found.setdefault("sslmode", "require")
    if service := (found | given).get("service"):
        found |= _from_service(service)
    return found | given


def _from_service(service: str) -> dict[str, str]:
    paths = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        paths.append(os.path.join(folder, "pg_service.conf"))
    for path in paths:
        file = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
        try:
            with open(path, encoding="utf-8-sig") as lines:
                file.read_file(line.strip() for line in lines)  # an indent continues no value
        except OSError:
            continue
        except (configparser.Error, UnicodeError):
            raise ValueError(f"{path} is not a valid PostgreSQL service file.") from None
        if file.has_section(service):
            for name in file[service].keys() - _KNOWN:
                raise ValueError(f"{path} has the unknown parameter {name!r}. Remove it.")
            return {name: value for name, value in file[service].items() if value}
    raise ValueError(f"The PostgreSQL service {service!r} is not defined in {' or '.join(paths)}.")
