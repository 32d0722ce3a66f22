"""Reads the collections of `MongoDBSession`, under their default names."""

from collections.abc import Iterator
from typing import Any

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from turnstate.cli.importing.entries import Entry, Owners, unreadable
from turnstate.cli.importing.openai_agents.items import between, entry
from turnstate.cli.terminal import Failure, Report


def read(url: str, owners: Owners, report: Report) -> Iterator[Entry]:
    try:
        with MongoClient[Any](url) as client:
            # The SDK's default, also where the URL names a database only to log in to.
            databases = client.get_default_database("agents"), client["agents"]
            database = next((db for db in databases if db.agent_sessions.find_one()), None)
            if database is None:
                raise Failure(
                    "There is no collection agent_sessions. Name its database in the URL."
                )
            sessions = list(database.agent_sessions.find())
            for done, about in enumerate(sessions, 1):
                items = list(_items(database.agent_messages, about))
                dated = between(items, about.get("created_at"), about.get("updated_at"))
                yield entry(about["session_id"], dated, owners)
                report(done, len(sessions))
    except PyMongoError as error:
        raise unreadable(error) from None


def _items(messages: Any, about: dict[str, Any]) -> Iterator[Any]:
    generation = about.get("_generation") or {"$in": [0, None]}  # earlier ones were cleared
    query = {"session_id": about["session_id"], "generation": generation}
    for batch in messages.find(query).sort("seq"):
        data = batch.get("message_data")
        yield from data if isinstance(data, list) else [data]
