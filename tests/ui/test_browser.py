"""The inspector in headless Chromium."""

import json
from datetime import date
from decimal import Decimal
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.operate.tools import say
from tests.ui import sample

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)
MARKUP = "</pre></title>\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{ 7*7 }}"


async def texts(page, selector):
    return await page.locator(selector).all_text_contents()


async def test_a_conversation_is_found_read_and_stepped_through(memory, page):
    await expect(page.locator("h1")).to_have_text("No conversations yet")
    sample.write(memory)
    await page.keyboard.press("/")
    await page.keyboard.type("ines\n")
    await page.get_by_text("rail-4821").click()

    chosen = page.locator(".turn.chosen")
    await expect(chosen.get_by_text("Enjoy the ride.")).to_be_in_viewport()
    await page.wait_for_load_state()
    await page.keyboard.press("ArrowLeft")
    await expect(page.locator("output")).to_have_text("5")
    await expect(chosen.locator("ins")).to_have_text(['"Thu 08:09"', '"booked"'])
    await expect(chosen.locator("del").first).to_have_text('"Tue 09:39"')
    await expect(page.locator("aside")).to_contain_text("State at v5")
    result = chosen.get_by_text('"fee": 4')
    await expect(result).to_be_hidden()
    await chosen.locator("summary").click()
    await expect(result).to_be_visible()

    await page.get_by_role("slider").fill("2")
    await expect(page.locator("aside")).to_contain_text('"identified"')
    await expect(page.locator(".turn")).to_have_count(2)
    bars = page.locator(".plot rect:not(.target)")
    heights = await bars.evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    assert len(heights) == 6 and heights == sorted(set(heights))
    await bars.nth(3).click()
    await expect(page.locator("aside")).to_contain_text('"choosing"')


def chat(ask):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
    return [
        {"role": "user", "content": ask},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "sunny"},
        {"role": "assistant", "content": "Fine."},
    ]


def responses(ask):
    return [
        {"role": "user", "content": [{"type": "input_text", "text": ask}]},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "1", "output": "sunny"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]},
    ]


def anthropic(ask):
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "sunny"}
    return [
        {"role": "user", "content": ask},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
        {"role": "assistant", "content": [{"type": "text", "text": "Fine."}]},
    ]


def gemini(ask):
    result = {"name": "look", "response": {"sky": "sunny"}}
    return [
        {"role": "user", "parts": [{"text": ask}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"a": 1}}}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
        {"role": "model", "parts": [{"text": "Fine."}]},
    ]


def langchain(ask):
    call = {"id": "1", "name": "look", "args": {"a": 1}}
    return [
        {"type": "human", "data": {"content": ask}},
        {"type": "ai", "data": {"content": "", "tool_calls": [call]}},
        {"type": "tool", "data": {"content": "sunny", "tool_call_id": "1"}},
        {"type": "ai", "data": {"content": "Fine."}},
    ]


async def test_every_format_reads_as_the_same_chat(memory, page):
    for shape in (chat, responses, anthropic, gemini, langchain):
        async with memory.turn(shape.__name__) as turn:
            turn.history.extend(shape("Weather?"))
        await page.goto(f"conversation?id={shape.__name__}")
        assert await texts(page, ".user .bubble") == ["Weather?"]
        assert await texts(page, ".assistant .bubble") == ["Fine."]
        assert await texts(page, "details:not([open]) b") == ["look"]
        arguments, result = await texts(page, "details pre")
        assert arguments == '{"a": 1}' and "sunny" in result


async def test_any_id_leads_to_its_own_conversation_and_user(memory, page):
    odd = f"../a?c=d&at=1#e%41+ {MARKUP}{'é' * 400}"
    for id, shown in {"..": "..", f"{odd}\0\r\n": rf"{odd}\x00\r\n"}.items():
        await say(memory, id, id, "first")
        await say(memory, id, id, "second")
        await page.goto("")
        await page.locator(".rows a").first.click()
        await page.wait_for_load_state()
        await page.get_by_role("slider").fill("1")
        await expect(page.locator(".bubble")).to_have_text(["first"])
        assert await texts(page, "h1") == [shown]
        await page.get_by_title("User").click()
        await page.wait_for_url("**/user?*")
        assert await texts(page, ".rows .id") == [shown]


async def test_stored_text_stays_text_and_fits_a_narrow_screen(memory, page):
    odd = {1: b"\xff", "n": [10**5000, float("nan"), {Decimal("1.5")}, date(2030, 1, 2)]}
    async with memory.turn("c", user=MARKUP, id=MARKUP) as turn:
        turn.conversation.update({MARKUP: MARKUP, "odd \ud800": odd})
        (await turn.scope(MARKUP, per="member"))[MARKUP] = turn.result = MARKUP
        turn.history.extend(chat(MARKUP)[:1] + chat("a\0\ud800\u202eb")[:1])
        turn.history.append({"role": "user", "content": "x" * 2_000_000 + "end"})
        turn.history.append({"type": "function_call", "name": MARKUP, "arguments": MARKUP})
        turn.history.append({"role": MARKUP, "content": [odd]})
    await page.set_viewport_size({"width": 360, "height": 700})
    for address in ("", "find?q=c", "conversation?id=c"):
        answer = await page.goto(address)
        assert answer.ok and len(await answer.body()) < 50_000
        assert await page.locator("main :is(img, script)").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (await texts(page, ".bubble"))[:2] == [MARKUP, r"a\x00\ud800\u202eb"]
    assert json.dumps(MARKUP) in await texts(page, "ins")
    assert r"odd \ud800" in await texts(page, "dt")

    whole = await page.get_by_text("1,994,003 more characters").get_attribute("href")
    assert (await (await page.request.get(whole)).json())["content"].endswith("xend")
    exact = await page.request.get("message?id=c&index=1")
    assert (await exact.json())["content"] == "a\0\ud800\u202eb"


WIDTHS = pytest.mark.parametrize("width", [1280, 360])


async def is_uncovered(element):
    """In the window, and not under the bar that sticks to its top."""
    await expect(element).to_be_in_viewport()
    return await element.evaluate(
        """async it => {
            await new Promise(requestAnimationFrame);
            const { left, top } = it.getClientRects()[0];
            return it.contains(document.elementFromPoint(left + 8, top + 8));
        }"""
    )


@WIDTHS
async def test_a_phrase_opens_at_its_place_in_a_folded_result(memory, page, width):
    ask, call, result, reply = anthropic("Where is it?")
    call["content"].append({**call["content"][0], "id": "2"})
    long = "filler\n" * 200 + "the Lost (bag) is in Faro" + "\nfiller" * 200
    result["content"].append({"type": "tool_result", "tool_use_id": "2", "content": long})
    async with memory.turn("c") as turn:
        turn.history.extend([*chat("Before") * 100, ask, call, result, reply, *chat("After") * 100])
    await page.set_viewport_size({"width": width, "height": 700})
    await page.get_by_role("searchbox").fill("lost (bag")
    await page.keyboard.press("Enter")
    await page.locator(".hits a").click()
    await expect(page.locator(".chat mark")).to_have_text("Lost (bag")
    assert await is_uncovered(page.locator(".chat mark"))


@WIDTHS
async def test_any_of_5000_messages_is_one_step_away_and_later_goes_on(memory, page, width):
    id = "a\r\nb"
    await say(memory, id, "ann", *(f"number {n}" for n in range(5000)))
    await page.set_viewport_size({"width": width, "height": 700})
    await page.goto("")
    await page.locator(".rows a").click()

    async def is_at(number):
        return await is_uncovered(page.get_by_text(f"number {number}", exact=True))

    await page.get_by_role("link", name="First", exact=True).click()
    assert await is_at(0)
    await page.get_by_role("link", name="Later").click()
    assert await is_at(100)
    await page.get_by_label("Go to message").fill("2500")
    await page.keyboard.press("Enter")
    assert await is_at(2500)
    await page.get_by_role("link", name="Last").click()
    assert await is_at(4999)
    await page.get_by_role("link", name="Earlier").click()
    assert await is_at(4899)


async def test_titles_notes_hits_and_pending_work_stay_text_and_fit_a_narrow_screen(memory, page):
    odd = f"{MARKUP}{'w' * 300}"
    async with memory.turn("c", user="ann") as turn:
        turn.history.append({"role": "user", "content": odd})
        (await turn.scope(MARKUP, per="user"))[odd] = odd
        turn.post(odd, after=60, key=odd)
    await memory.annotate("c", title=odd, **{odd: odd})
    await memory.post(odd, odd, user=odd, id=odd)
    async with memory.memory("ann") as own:
        own.add(odd, key=odd)
    await page.set_viewport_size({"width": 360, "height": 700})
    typed = quote(MARKUP)
    for address in (
        *("", "pending", "user?user=ann", f"find?q={typed}", f"conversation?id={quote(odd)}"),
        f"jump?id=c&message=0&phrase={typed}",
    ):
        assert (await page.goto(address)).ok
        await expect(page.locator("main")).to_contain_text(MARKUP)
        assert await page.locator("main :is(img, script)").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, address
    assert await texts(page, "mark") == [MARKUP]
