"""What the inspector's pages hold, and how much they read."""

import html
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

import turnstate
from tests.operate.tools import exported, message, overwrite, say, stored
from tests.ui import sample
from turnstate.cli.log import log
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


async def test_a_forgotten_message_is_only_counted(memory, inspect, capsys):
    await say(memory, "c", "ann", "secret", "kept")
    async with memory.turn("c", user="ann") as turn:
        await turn.forget([0])
    answer = inspect(memory).get("conversation?id=c")
    log(memory, "c")
    assert bubbles(answer) == ["kept"]
    for shown in (answer.text, capsys.readouterr().out):
        assert "1 message forgotten" in shown and "unknown" not in shown and "secret" not in shown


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
        assert 0 < sum(key[:1] in (layout.COMMIT, layout.MESSAGES) for key in records) < 500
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


def jumped(client, message, **more):
    """The message that the page opens at, and all that it has."""
    answer = client.get("jump", params={"id": "c", "message": message, **more})
    anchor = answer.headers["location"].partition("#")[2]
    page = client.get(client.base_url.join(answer.headers["location"]))
    [text] = re.findall(rf'data-of="{anchor}" class="bubble" dir="auto">([^<]*)', page.text)
    assert f'id="{anchor}"' in page.text
    return text


async def test_a_jump_opens_at_any_message_that_is_left(memory, inspect):
    for user, size in [("ann", 1), ("bob", 3), ("ann", 250), ("ann", 0), *[("ann", 2)] * 30]:
        start = next(memory.sync.log("c"), None)
        await say(memory, "c", user, *(f"{start and start.version}.{n}" for n in range(size)), n=0)
    async with memory.turn("c", user="ann") as turn:
        await turn.history.pop()
        turn.history.append(message("last"))
    await memory.erase_user("bob")
    client, left = inspect(memory), memory.sync.read("c").history.messages()
    for position in [0, 1, 2, 90, 91, 200, 250, 251, 252, len(left) - 2, len(left) - 1]:
        assert jumped(client, position) == left[position]["content"]
    assert jumped(client, 10**9) == "last"


async def test_a_part_finds_an_id_a_title_or_a_user_however_long_ago_they_spoke(memory, inspect):
    await say(memory, "group", "Maria@example.com", "hello")
    for _ in range(30):
        await say(memory, "group", "bob", "more")
    await say(memory, "of-maria", "bob", "hello")
    await say(memory, "titled", "bob", "hello")
    await memory.annotate("titled", title="About <i>MARIA")
    await memory.post("maria-waits", "hello")
    answer = inspect(memory).get("find?q=maria")
    assert ids(answer) == ["titled", "of-maria", "maria-waits"]
    assert "user=Maria%40example.com" in answer.text and "About &lt;i&gt;MARIA" in answer.text


async def test_a_phrase_is_found_in_any_case_a_page_at_a_time(memory, inspect):
    await say(memory, "c", "ann", *(f"{n} <i>Lost\n  Bag & more" for n in range(60)), "other")
    pages = list(walk(inspect(memory), "find?q=lost+bag", "Next"))
    found = [n for page in pages for n in re.findall(r"jump\?id=c&amp;message=(\d+)", page.text)]
    assert found == list(map(str, range(60))) and len(pages) == 3
    assert "0 &lt;i&gt;<mark>Lost\n  Bag</mark> &amp; more" in pages[0].text


async def test_a_whole_id_in_a_large_store_is_found_at_once_and_the_rest_on_request(
    memory, inspect, monkeypatch
):
    monkeypatch.setattr("turnstate.ui.finding.SEARCHED", 2)
    for id in ("tea-old", "tea", "a", "b"):
        await say(memory, id, "ann", "hello")
    pages = walk(inspect(memory), "find?q=tea", "Search all messages, ids and users too")
    assert list(map(ids, pages)) == [["tea"], ["tea", "tea-old"]]


async def test_an_early_and_a_late_change_of_a_long_value_are_both_shown(memory, inspect):
    cart = [{"item": f"thing {n}", "count": 1} for n in range(200)]
    await say(memory, "c", "ann", cart=cart)
    await say(memory, "c", "ann", cart=[{**cart[0], "count": 77}, *cart[1:-1], {"item": "late"}])
    early, late = re.findall("<ins>(.*?)</ins>", inspect(memory).get("conversation?id=c").text)[1:]
    assert "77" in early and "late" in late


async def test_a_page_has_the_title_and_a_messages_own_time(memory, inspect):
    async with memory.turn("c") as turn:
        turn.history.append(message("old"), time=datetime(2020, 3, 4, 5, 6, tzinfo=UTC))
    await memory.annotate("c", title="Tea <b>order", pinned=True)
    client = inspect(memory)
    page = client.get("conversation?id=c").text
    assert "2020-03-04 05:06:00 UTC" in page and "<dt>pinned</dt>" in page
    assert "Tea &lt;b&gt;order</h1>" in page and "Tea &lt;b&gt;order" in client.get("").text


async def test_a_users_named_scopes_are_shown_and_only_theirs(memory, inspect):
    for user in ("ann", "bob"):
        async with memory.turn("c", user=user) as turn:
            (await turn.scope("shop", per="user"))["card"] = f"of {user}"
    client = inspect(memory)
    for address in ("user?user=bob", "conversation?id=c"):
        page = client.get(address).text
        assert "of bob" in page and "of ann" not in page and "No keys" not in page


async def test_a_scope_that_only_has_an_adapters_name_is_shown_as_it_is(memory, inspect):
    for name in ("adk", "pydantic_ai"):
        async with memory.turn(name) as turn:
            (await turn.scope(name, per="conversation"))["7"] = "mine"
        assert "mine&#34;</dd>" in inspect(memory).get(f"conversation?id={name}").text


def test_a_file_that_replaces_the_store_is_read(tmp_path, monkeypatch, inspect):
    monkeypatch.chdir(tmp_path)
    for name in ("live", "backup"):
        with turnstate.open(f"{name}.db").sync as store, store.turn("c") as turn:
            turn.history.append(message(name))
    with turnstate.open("live.db").sync as store:
        client = inspect(store)
        assert bubbles(client.get("conversation?id=c")) == ["live"]
        Path("backup.db").replace("live.db")
        assert bubbles(client.get("conversation?id=c")) == ["backup"]
        Path("live.db").unlink()
        assert "live.db" in re.search('role="alert">(.*)', client.get("").text)[1]
        assert not Path("live.db").exists()


def statuses(answer):
    assert answer.status_code == 200
    return re.findall(r'class="status (\w+)">\w+</b>\s+<p><b>(\w+)', answer.text)


def test_what_waits_or_is_parked_is_shown_with_why_on_every_backend(store, inspect):
    def fail(turn):
        raise KeyError

    db = store.sync
    for conversation in ("c", "new"):
        db.post(conversation, "<b>Refund", user="ann")
    db.worker(fail, attempts=1).drain()
    with db.turn("c", user="ann") as turn:
        turn.post("nudge", after=3600)
        turn.send(turn.ask("Sure?"))
    client, parked = inspect(store), ("parked", "message")
    others = [("open", "question"), ("scheduled", "timer"), ("waiting", "reply")]
    assert sorted(statuses(client.get("conversation?id=c"))) == sorted([parked, *others])
    assert sorted(statuses(client.get("pending"))) == sorted([parked, parked, *others])
    assert statuses(client.get("pending?parked=1")) == [parked, parked]
    answer = client.get("conversation?id=new")
    assert statuses(answer) == [parked]
    assert "after try 1: KeyError" in answer.text and "&lt;b&gt;Refund" in answer.text


def test_a_backlog_is_paged_and_hides_no_reply(memory, inspect):
    with memory.sync.turn("c") as turn:
        turn.send("reply")
    for number in range(120):
        memory.sync.post("c", number)
    client = inspect(memory)
    assert [len(statuses(page)) for page in walk(client, "pending", "Next")] == [50, 50, 21]
    shown = statuses(client.get("conversation?id=c"))
    assert ("waiting", "reply") in shown and len(shown) < 30
