"""URLs, passwords, TLS, and the settings for which a server is refused."""

import subprocess
import traceback
from urllib.parse import quote

import pytest

from tests.support.bells import quiet
from tests.support.proxy import Proxy
from tests.support.redis import RedisServer, cells_of, retried, save
from tests.support.servers import free_port
from turnstate.backends.contract import Disconnected, Lease, Outcome
from turnstate.backends.redis import RedisBackend
from turnstate.errors import StorageError
from turnstate.testing.conformance.bell import hears, settle

PASSWORD = "hunter2/@#?% ü"


def assert_discreet(error):
    while error:
        assert "hunter2" not in repr(error) + "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__


async def refusal(connecting, match):
    with pytest.raises(StorageError, match=match) as caught:
        await connecting
    assert not isinstance(caught.value, Disconnected)
    assert_discreet(caught.value)


def signed(url, user="", password=PASSWORD):
    return url.replace("://", f"://{user}:{quote(password, safe='')}@")


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("redis://", "redis://localhost:6379/0"),
        ("REDISS://me:hunter2@Example.test:1/2?accept=eviction", "rediss://example.test:1/2"),
        ("redis+cluster://[::1]/?password=hunter2&db=3\n", "redis://[::1]:6379/3"),
    ],
)
def test_the_location_names_the_database_and_no_password(url, location):
    assert RedisBackend(url).location == location


@pytest.mark.parametrize(
    "url",
    [
        "redis://me:hunter2/x@host",
        "redis://me:1/hunter2@host",
        "redis://me:1#hunter2@host",
        "redis://me:1?hunter2@host",
        "redis://me:[hunter2]@host",
        "redis://me:hunter2",
        "redis://host/hunter2",
        "redis://host?hunter2=1",
        "redis://host?accept=hunter2",
        "redis://host?socket_timeout=hunter2",
        "redis://host?socket_timeout=0",
        "redis://host?ssl_ca_certs=hunter2",
        "redis://a..b",
        "rediss://host?ssl_cert_reqs=hunter2",
        "redis+sentinel://:hunter2@host",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="Redis URL") as caught:
        RedisBackend(url)
    assert_discreet(caught.value)


@pytest.fixture(scope="module")
def guarded():
    with RedisServer(requirepass=PASSWORD) as server:
        yield server


def url_of_user(server, name, rules):
    server.command("ACL", "SETUSER", name, "reset", "on", ">" + PASSWORD, *rules.split())
    return signed(server.new_url(), name)


async def test_a_password_is_needed_checked_and_never_shown(guarded, connect_redis):
    url = guarded.new_url()
    await refusal(connect_redis(url), "needs a password")
    await refusal(connect_redis(signed(url, password="hunter2")), "user name or password")
    assert await save(await connect_redis(signed(url))) is Outcome.DONE


async def test_a_server_that_quotes_our_password_back_is_not_quoted(connect_redis):
    with RedisServer() as server:
        server.stop()
        (config := server.folder / "redis.conf").write_text('rename-command AUTH ""')
        server.settings["include"] = config
        server.start()
        await refusal(connect_redis(signed(server.new_url())), "unknown command")


async def test_a_database_that_the_server_lacks_is_refused(redis_server, connect_redis):
    await refusal(connect_redis(f"redis://127.0.0.1:{redis_server.port}/99999"), "DB index")


@pytest.mark.parametrize("channels", ["&turnstate:*", ""])
async def test_the_documented_acl_is_enough_even_without_channels(guarded, connect_redis, channels):
    rules = f"~turnstate:* {channels} +@all -@dangerous +info +config|get"
    backend = await connect_redis(url_of_user(guarded, "bot", rules))
    first, second = (Lease(b"ns", [b"doc"], token, 60) for token in (b"a", b"b"))
    await backend.begin(first, [])
    await backend.begin(second, [])
    await backend.watch(b"ns", [b"doc"], 0.05)
    await (quiet if channels else settle)(backend, b"ns")
    await backend.ring(b"ns")
    assert await hears(backend, b"ns")
    assert await backend.commit(first, [], release=True) is Outcome.DONE
    await save(backend, k=b"v")
    assert await cells_of(backend) == {b"k": b"v"}


async def test_a_user_who_could_write_half_a_commit_is_refused(guarded, connect_redis):
    await refusal(connect_redis(url_of_user(guarded, "half", "~* +@all -zadd")), "may not run ZADD")


@pytest.mark.parametrize(
    ("setting", "value", "risk", "other_risk"),
    [
        ("appendonly", "no", "lost-writes", "eviction"),
        ("appendfsync", "everysec", "lost-writes", "eviction"),
        ("no-appendfsync-on-rewrite", "yes", "lost-writes", "eviction"),
        ("maxmemory-policy", "allkeys-lru", "eviction", "lost-writes"),
    ],
)
async def test_an_unsafe_setting_is_refused_by_name_unless_its_risk_is_accepted(
    connect_redis, setting, value, risk, other_risk
):
    with RedisServer(maxmemory="1gb", **{setting: value}) as server:
        url = server.new_url()
        for query in ("", f"?accept={other_risk},hidden-settings"):
            await refusal(connect_redis(url + query), f"{setting} {value}.*accept={risk}")
        assert server.command("DBSIZE") == 0
        assert await save(await connect_redis(f"{url}?accept={risk}")) is Outcome.DONE


@pytest.mark.parametrize(("policy", "limit"), [("volatile-lru", "1gb"), ("allkeys-lru", 0)])
async def test_a_policy_that_cannot_evict_our_keys_is_accepted(connect_redis, policy, limit):
    with RedisServer(maxmemory_policy=policy, maxmemory=limit) as server:
        assert await save(await connect_redis(server.new_url())) is Outcome.DONE


@pytest.mark.parametrize(
    ("denied", "named"), [("-config", "has appendfsync"), ("-config -info", "maxmemory-policy")]
)
async def test_hidden_settings_are_not_taken_on_trust(guarded, connect_redis, denied, named):
    url = url_of_user(guarded, "managed", f"~* +@all {denied}")
    await refusal(connect_redis(url), f"{named}.*accept=hidden-settings")
    assert await save(await connect_redis(url + "?accept=hidden-settings")) is Outcome.DONE


async def test_what_info_shows_is_held_against_a_server_that_hides_config(connect_redis):
    with RedisServer(appendonly="no", maxmemory="1gb", maxmemory_policy="allkeys-lfu") as server:
        url = url_of_user(server, "managed", "~* +@all -config")
        await refusal(connect_redis(url + "?accept=hidden-settings"), "appendonly no.*allkeys-lfu")
        assert await save(await connect_redis(url + "?accept=eviction,lost-writes")) is Outcome.DONE


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server with a self-signed certificate for `localhost`, which clients may show too."""
    folder = tmp_path_factory.mktemp("tls")
    certificate, key, port = folder / "cert.pem", folder / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext"
    subprocess.run(
        [*request.split(), "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    files = {"tls_cert_file": certificate, "tls_key_file": key, "tls_ca_cert_file": certificate}
    with RedisServer(tls_port=port, tls_auth_clients="no", **files) as server:
        yield server, port, certificate, key


async def test_tls_verifies_the_certificate_and_the_host_name_unless_told(tls, connect_redis):
    _, port, certificate, _ = tls
    right, wrong = f"rediss://localhost:{port}?", f"rediss://127.0.0.1:{port}?"
    trust = f"ssl_ca_certs={certificate}"
    await refusal(connect_redis(right), "not trusted: self.signed")
    await refusal(connect_redis(wrong + trust), "not trusted: IP address mismatch")
    await refusal(connect_redis(right + trust + ".absent"), "Cannot load ssl_ca_certs")
    await save(await connect_redis(right + trust), k=bytes(1 << 20))
    for url in (f"{wrong}{trust}&ssl_check_hostname=false", wrong + "ssl_cert_reqs=none"):
        assert await cells_of(await connect_redis(url)) == {b"k": bytes(1 << 20)}


async def test_tls_shows_a_client_certificate(tls, connect_redis):
    server, port, certificate, key = tls
    url = f"rediss://localhost:{port}/1?ssl_ca_certs={certificate}"
    server.command("CONFIG", "SET", "tls-auth-clients", "yes")
    try:
        with pytest.raises(StorageError):
            await connect_redis(url)
        backend = await connect_redis(f"{url}&ssl_certfile={certificate}&ssl_keyfile={key}")
        assert await save(backend) is Outcome.DONE
    finally:
        server.command("CONFIG", "SET", "tls-auth-clients", "no")


async def test_each_new_connection_asks_for_the_password(guarded):
    guarded.command("ACL", "SETUSER", "iam", "on", ">first", "~*", "+@all")
    token = "first"

    async def password():
        return token

    backend = RedisBackend(guarded.new_url().replace("://", "://iam@"), password)
    try:
        await backend.connect(create=True)
        guarded.command("ACL", "SETUSER", "iam", "resetpass", ">" + (token := "second"))
        guarded.command("CLIENT", "KILL", "USER", "iam")
        assert await retried(lambda: save(backend)) is Outcome.DONE
    finally:
        await backend.close()


async def test_format_one_is_read_by_a_reader_and_raised_by_a_writer(connect_redis):
    with RedisServer() as server:
        await save(await connect_redis(url := server.new_url()), k=b"v")
        fresh = {key: server.command("DUMP", key) for key in server.command("KEYS", "*")}
        server.command("SET", "turnstate:format", 1)
        server.command("ACL", "SETUSER", "reader", "on", ">" + PASSWORD, "~*", "+@all", "-@write")
        assert await cells_of(await connect_redis(signed(url, "reader"))) == {b"k": b"v"}
        assert server.command("GET", "turnstate:format") == b"1"
        await connect_redis(url, create=False)
        assert {key: server.command("DUMP", key) for key in server.command("KEYS", "*")} == fresh


async def test_no_script_is_sent_without_a_key(redis_server, redis_url, connect_redis):
    with Proxy(redis_server.port) as proxy:
        keyless = proxy.cut_before(b"\n\r\n$1\r\n0\r\n")  # a script, then its count of keys
        backend = await connect_redis(proxy.url(redis_url) + "?accept=lost-writes")
        await save(backend, k=b"v")
        assert not keyless.happened.is_set()
