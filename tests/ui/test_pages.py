"""What the inspector's pages hold, and how much they read."""

import html
import re

import pytest

import turnstate
from tests.operate.tools import exported, message, overwrite, say, stored
from tests.ui import sample
from turnstate.engine.database import Database
from turnstate.format import layout


def bubbles(answer):
    assert answer.status_code == 200
    return re.findall(r'class="bubble" dir="auto">([^<]*)<', answer.text)


def ids(answer):
    return re.findall(r'">\s+<span class="id">([^<]*)<', answer.text)


def walk(client, address, button):
    """The pages that one button leads through."""
    while True:
        yield (answer := client.get(address))
        if not (link := re.search(rf'href="/[^/]+/([^"]*)">{button}<', answer.text)):
            return
        address = html.unescape(link[1])


async def test_every_page_works_on_every_backend_and_writes_nothing(store, inspect):
    sample.write(store, "c")
    before, client = await exported(store), inspect(store)
    for address in ("", "find?q=c", "find?q=ines", "user?user=ines"):
        assert ids(client.get(address)) == ["c"]
    assert bubbles(client.get("conversation?id=c"))[-1] == "Enjoy the ride."
    assert client.get("message?id=c&at=6&index=0").json() == message("Thank you!")
    assert client.get("changes?id=c&at=6").json()["changes"] == [
        {"per": "conversation", "scope": None, "key": "step", "before": "booked", "after": "closed"}
    ]
    conversation, user = client.get("state?id=c&at=2").json()
    assert (conversation["values"]["step"], user["values"]["seat"]) == ("identified", "window")
    assert await exported(store) == before


async def test_the_list_pages_and_the_search_takes_a_part_or_a_padded_id(memory, inspect):
    names = [f"Chat-{number}" for number in range(60)]
    for name in names:
        await say(memory, name, "ann", "hello")
    client = inspect(memory)
    for address in ("", "user?user=ann"):
        assert [id for page in walk(client, address, "Older") for id in ids(page)] == names[::-1]
    assert ids(client.get("find", params={"q": " Chat-5 "})) == ["Chat-5", *names[:49:-1]]
    assert ids(client.get("find?q=chat-59")) == ["Chat-59"]
    assert "Nothing found" in client.get("find", params={"q": "x" * 2000}).text


async def test_paging_either_way_leaves_no_message_out(memory, inspect):
    said = []
    for size in [1, 250, 0, 60, 60, 100, *[1] * 30, 101]:
        new = [str(number) for number in range(len(said), len(said) + size)]
        await say(memory, "c", "ann", *new, size=size)
        said += new
    client = inspect(memory)
    back = [bubbles(page) for page in walk(client, "conversation?id=c", "Earlier")]
    assert [each for page in reversed(back) for each in page] == said
    assert max(map(len, back)) == 100
    forth = walk(client, "conversation?id=c&at=1", "Later")
    assert list(dict.fromkeys(each for page in forth for each in bubbles(page))) == said


async def test_messages_that_left_the_history_are_marked_and_erased_ones_are_gone(memory, inspect):
    await say(memory, "c", "ann", "a", "b")
    async with memory.turn("c") as turn:
        await turn.history.pop()
        turn.history.append(message("c"))
    await memory.rewind("c", to=1)
    client = inspect(memory)

    def removed(at):
        page = client.get(f"conversation?id=c&at={at}").text
        return re.findall(r'user removed">.*?dir="auto">(\w)', page, re.DOTALL)

    assert [removed(at) for at in (1, 2, 3)] == [[], ["b"], ["c"]]
    await say(memory, "c", "bob", "private")
    await memory.erase_user("bob")
    page = client.get("conversation?id=c").text
    assert "1 message erased" in page and "private" not in page


async def test_a_page_of_a_long_conversation_reads_few_records(memory, inspect, monkeypatch):
    for number in range(1500):
        await say(memory, "c", "ann", str(number), n=number)
    await say(memory, "c", "ann", *["many"] * 40_000)
    client, read, records = inspect(memory), Database.read, []

    async def counted(*arguments):
        documents = await read(*arguments)
        records.extend(key for each in documents if each for key in each.cells)
        return documents

    monkeypatch.setattr(Database, "read", counted)
    for at, last in [(1501, "many"), (1500, "1499"), (700, "699")]:
        records.clear()
        answer = client.get(f"conversation?id=c&at={at}")
        assert bubbles(answer)[-1] == last
        assert 0 < sum(key[:1] in (layout.COMMIT, layout.MESSAGES) for key in records) < 400
        assert ("no longer kept" in answer.text) == (at == 700)


async def test_a_damaged_record_is_named_and_the_rest_is_still_shown(memory, inspect):
    await say(memory, "c", "ann", "lost")
    await say(memory, "c", "ann", "intact", k=1)
    await say(memory, "other", "ann", "fine")
    cells, client = (await stored(memory, b"cc")).cells, inspect(memory)
    await overwrite(memory, b"cc", put={layout.chunk_key(1): cells[layout.chunk_key(1)] + b"!"})
    answer = client.get("conversation?id=c")
    assert bubbles(answer) == ["intact"] and "ends at message 1 of conversation" in answer.text

    await overwrite(memory, b"cc", put={b"Ak": cells[b"Ak"] + b"!"})
    answer = client.get("conversation?id=c")
    assert answer.status_code == 500 and "A record is damaged" in answer.text
    answer = client.get("")
    assert ids(answer) == ["other", "c"] and "fails its checksum" in answer.text


@pytest.mark.parametrize("key", [None, turnstate.generate_key()], ids=["missing", "wrong"])
async def test_a_bad_key_is_an_error_and_never_an_empty_store(sqlite_url, open_store, inspect, key):
    await say(open_store(sqlite_url, key=turnstate.generate_key()), "c", "ann", "secret")
    client = inspect(open_store(sqlite_url, key=key))
    for address in ("", "find?q=c", "user?user=ann", "conversation?id=c"):
        page = client.get(address).text
        assert re.search(r'role="alert">[^<]*key', page) and "secret" not in page
    assert "The key is wrong or missing" in page


async def test_a_bad_address_says_what_is_wrong(memory, inspect):
    await say(memory, "c", "ann", "hello")
    client = inspect(memory)
    for address, status, words in [
        ("conversation", 400, "no valid id"),
        ("conversation?id=x", 404, "no such conversation"),
        ("conversation?id=c&at=0", 404, "versions 1 to 1"),
        ("conversation?id=c&at=-1", 400, "whole number"),
        (f"?skip={'9' * 30}", 400, "whole number"),
        ("message?id=c&index=1", 404, "no such message"),
        ("nowhere", 404, "Not Found"),
    ]:
        answer = client.get(address)
        assert answer.status_code == status and words in answer.text, address


def test_a_users_page_has_their_notes_as_text(memory, inspect):
    with memory.sync.memory("ann") as own:
        own.add("Likes <b>tea", key="drink")
    client = inspect(memory)
    assert "Likes &lt;b&gt;tea" in client.get("user", params={"user": "ann"}).text
    assert "The user with this id" in client.get("find", params={"q": "ann"}).text
