"""Which backend a URL, or something that was meant to be one, leads to."""

from pathlib import Path

import pytest

import turnstate
from turnstate.backends import factory_for


@pytest.mark.parametrize(
    "url",
    [
        "default:hunter2@cache.example.test:6379",
        "postgresql:/bot:hunter2@db.example.test/app",
        "jdbc:postgresql://db.example.test/app?password=hunter2",
        '"postgresql://bot:hunter2@db.example.test/app"',
        "Host=db.example.test;Username=bot;Password=hunter2",
        "host=db.example.test password = hunter2",
        Path("postgresql://bot:hunter2@db.example.test/app"),
        "127.0.0.1:6379",
        "redis:6379",
        "localhost:5432/my-db?sslmode=require",
        "cache.example.test:6379/0",
        "host=db.example.test port=5432 dbname=app",
        Path("redis://cache.example.test"),
        "sqlite:///agent.db?check_same_thread=false",
    ],
)
def test_what_was_meant_as_a_url_is_not_taken_for_a_file_name(url):
    with pytest.raises(ValueError, match="URL") as caught:
        turnstate.open(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "plain"),
    [
        ("agent.db\n", "agent.db"),
        ("sqlite:///localhost:5432", Path("localhost:5432")),
        ("bot:2024.db", Path("bot:2024.db")),
        ("sqlite:///agent.db\r\n", "agent.db"),
        ("sqlite+aiosqlite:///job@2/agent.db", "job@2/agent.db"),
        (" postgres://bot:pw@db.example.test/app\n", "postgresql://bot@db.example.test/app"),
        ("valkey://cache.example.test", "redis://cache.example.test"),
        ("valkeys://default:pw@cache.example.test:1", "rediss://cache.example.test:1"),
    ],
)
def test_these_spellings_name_the_same_store(url, plain):
    assert factory_for(url)().location == factory_for(plain)().location


@pytest.mark.parametrize("url", ["agent.db", Path("agent.db"), "sqlite:///agent.db", "memory://"])
def test_a_password_function_is_refused_where_nothing_logs_in(url):
    async def password():
        return "unused"

    with pytest.raises(ValueError, match="password="):
        factory_for(url, password)
