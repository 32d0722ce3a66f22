"""PostgreSQL URLs as people are handed them, and errors that keep the password to themselves."""

import asyncio
import shutil
import subprocess
import traceback
from urllib.parse import quote

import pytest

from tests.support.needs import missing
from tests.support.postgres import DATABASE, PASSWORD, ROLE, PostgresServer
from tests.support.servers import free_port
from turnstate.backends.contract import Disconnected, Load
from turnstate.backends.postgres import PostgresBackend
from turnstate.errors import StorageError, StoreNotFound


async def use(url):
    backend = PostgresBackend(url)
    try:
        await backend.connect(create=True)
        assert await backend.read(b"n", [Load(b"absent")]) == [None]
    finally:
        await backend.close()
    return backend.location


def everything_in(error):
    assert error.__cause__ is None and error.__context__ is None
    return "".join(traceback.format_exception_only(error)) + repr(error)


@pytest.mark.parametrize(
    ("scheme", "more"),
    [
        ("postgres", "&sslmode=disable&connect_timeout=0&application_name=my%20bot"),
        ("postgresql+asyncpg", "&ssl=false&prepared_statement_cache_size=0"),
        ("POSTGRESQL", "&pgbouncer=true&connection_limit=1&supa=base-pooler.x\n"),
        ("postgresql", "&channel_binding=prefer&keepalives=1&options=-c%20work_mem%3D8MB"),
    ],
)
async def test_parameters_of_other_clients_are_taken(postgres_url, scheme, more):
    location = await use(postgres_url.replace("postgresql", scheme, 1) + more)
    assert location.startswith("postgresql://") and PASSWORD not in location


async def test_a_password_can_hold_any_character(postgres_server):
    password = "p@ss/w:rd?#%41+ &ü"
    postgres_server.sql(f"create role odd login password '{password}' in role turnstate")
    url = postgres_server.new_url().replace(f"turnstate:{PASSWORD}", "odd{}")
    encoded = quote(password, safe="")
    assert {
        await use(url.format(f":{encoded}")),
        await use(url.format(":" + encoded.replace("%40", "@"))),
        await use(url.format("") + f"&password={encoded}"),
    } == {url.format("")}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://bot:hun/ter2@127.0.0.1/db",
        "postgresql://bot:12/hunter2@127.0.0.1/db",
        "postgresql://bot:12?hunter2@127.0.0.1/db",
        "postgresql://bot:hun#ter2@127.0.0.1/db",
        "postgresql://bot:hunter2",
        "postgresql://bot:hunter2@127.0.0.1:99999/db",
        "postgresql://bot@127.0.0.1/db?password=x&hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError, match="percent-encode") as caught:
        PostgresBackend(url)
    assert "hun" not in everything_in(caught.value) and "ter2" not in str(caught.value)


@pytest.mark.parametrize(
    "parameter",
    ["sslmod=require", "sslmode=yes", "gssencmode=require", "schema=a%22b", "pool_size=-1"],
)
def test_a_parameter_that_cannot_be_honoured_is_refused_by_name(parameter):
    with pytest.raises(ValueError, match=parameter.partition("=")[0]):
        PostgresBackend(f"postgresql://bot:hunter2@127.0.0.1/db?{parameter}")


async def test_a_failure_to_connect_names_its_cause_and_no_password(postgres_server):
    url, port = postgres_server.url(), f":{postgres_server.port}"
    for wrong, kind, cause in [
        (url.replace(PASSWORD, PASSWORD + "x"), StorageError, "authentication failed"),
        (postgres_server.url("absent"), StoreNotFound, "does not exist"),
        (url.replace(port, f":{free_port()}"), Disconnected, "cannot be reached"),
        (url + "?sslmode=require", StorageError, "SSL"),
        (url + "?sslmode=verify-full&sslrootcert=/absent.pem", StorageError, "absent.pem"),
    ]:
        with pytest.raises(StorageError, match=cause) as caught:
            await use(wrong)
        assert type(caught.value) is kind
        assert PASSWORD not in everything_in(caught.value)


async def test_channel_binding_is_met_by_verifying_the_certificate(monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl is absent: run `apt-get install openssl`")
    with PostgresServer(fsync="off") as server:
        data = server.folder / "data"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj "
        make += "/CN=test -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
        subprocess.run(make.split(), cwd=data, check=True, capture_output=True)
        shutil.chown(data / "server.key", data.stat().st_uid)
        server.stop()
        server.settings["ssl"] = "on"
        server.start()

        url = server.new_url() + "&sslmode=require"
        await use(url)
        with pytest.raises(StorageError, match="not trusted"):
            await use(url + "&channel_binding=require")
        await use(url + f"&channel_binding=require&sslrootcert={data}/server.crt")
        monkeypatch.setenv("SSL_CERT_FILE", f"{data}/server.crt")
        await use(url + "&channel_binding=require")
        monkeypatch.setenv("PGSSLROOTCERT", "system")
        await use(server.new_url())
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(StorageError, match="not trusted"):
            await use(server.new_url())


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://{role}:{password}@127.0.0.1/{database}?port={port}",
        "postgresql://{role}:{password}@%2Fnowhere:{port}/{database}?host=127.0.0.1",
        "postgresql://x:y@127.0.0.1:{port}/z?user={role}&password={password}&dbname={database}",
    ],
)
async def test_a_parameter_overrides_that_part_of_the_url_as_in_libpq(postgres_server, template):
    port = postgres_server.port
    await use(
        template.format(role=ROLE, password=PASSWORD, database=DATABASE, port=port) + "&schema=x"
    )


@pytest.mark.parametrize(
    "setting",
    ["PGCHANNELBINDING=require", "PGSSLROOTCERT=system", "PGREQUIRESSL=1", "PGSSLMODE=require"],
)
async def test_a_variable_that_asks_for_tls_never_gets_plain_text(
    postgres_url, monkeypatch, setting
):
    monkeypatch.setenv(*setting.split("="))
    with pytest.raises(StorageError, match="does not offer SSL"):
        await use(postgres_url)


@pytest.mark.parametrize(
    "setting",
    ["PGGSSENCMODE=require", "PGREQUIREAUTH=md5", "PGHOSTADDR=127.0.0.1", "PGSSLMODE=yes"],
)
def test_a_variable_that_cannot_be_honoured_is_refused_by_name(monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    with pytest.raises(ValueError, match=setting.partition("=")[0]):
        PostgresBackend("postgresql://bot@127.0.0.1/db")


async def test_the_url_outranks_a_service_and_that_the_variables(
    postgres_server, monkeypatch, tmp_path
):
    lines = ["[bot]", "host=127.0.0.1", f"  port={postgres_server.port}", "dbname=absent"]
    (tmp_path / "services").write_text("\r\n".join(lines), encoding="utf-8-sig")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    for name, value in {"SERVICE": "bot", "PORT": "x", "USER": ROLE, "PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(f"PG{name}", value)
    await use(f"postgresql:///{DATABASE}?schema=served")
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    with pytest.raises(StorageError, match="read-only"):
        await use(f"postgresql:///{DATABASE}?schema=unserved")
    with pytest.raises(ValueError, match="'other' is not defined"):
        PostgresBackend("postgresql://?service=other")


async def test_each_new_connection_asks_for_the_password(postgres_server):
    postgres_server.sql("create role brief login password 'first' in role turnstate")
    answers = ["first", KeyError("hunter2"), "second"]

    async def password():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    backend = PostgresBackend(postgres_server.new_url() + "&user=brief", password=password)
    try:
        await backend.connect(create=True)
        postgres_server.sql("alter role brief password 'second'")
        ours = "from pg_stat_activity where usename = 'brief'"
        drop = f"select pg_terminate_backend(pid, 30000) {ours}"
        await asyncio.to_thread(postgres_server.sql, drop)  # meanwhile the driver sees it go
        with pytest.raises(Disconnected, match="password function") as caught:
            await backend.read(b"n", [])
        assert "hunter2" not in everything_in(caught.value)
        assert await backend.read(b"n", [Load(b"absent")]) == [None]
    finally:
        await backend.close()
