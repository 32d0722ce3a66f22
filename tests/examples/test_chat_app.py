"""The chat app, in headless Chromium."""

import socket
import subprocess
import sys

import pytest
from playwright.async_api import expect

from tests.support.needs import ROOT
from tests.ui.conftest import browser  # noqa: F401 (a fixture)

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)


@pytest.fixture
def address(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--app-dir", ROOT / "examples", "--fd", str(listener.fileno())]
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            *options,
            "--log-level",
            "error",
            "chat_app:app",
        ]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.kill()


async def test_chats_are_titled_edited_regenerated_and_remembered(browser, address):  # noqa: F811
    page = await browser.new_page()
    said = page.locator("article p")

    async def enter(label, text):
        await page.get_by_label(label).fill(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")

    async def ask_in_a_new_chat():
        await page.goto(address)
        await enter("Message", "What is my dog called?")
        return await said.last.text_content()

    await page.goto(address)
    await enter("Message", "My dog is called <b>Rex</b>")
    await page.get_by_text("Regenerate").click()
    await expect(said).to_have_text(["My dog is called <b>Rex</b>", "I see."])
    await enter("Title", "Pets")
    assert (await ask_in_a_new_chat()).endswith("“My dog is called <b>Rex</b>”")
    await expect(page.locator("nav a")).to_have_text(
        ["+ New chat", "What is my dog called?", "Pets"]
    )

    await page.get_by_text("Pets").click()
    await expect(page).to_have_title("Pets")
    await page.get_by_text("Edit").click()
    await enter("New text", "My dog is called Bo")
    assert (await ask_in_a_new_chat()).endswith("“My dog is called Bo”")

    await page.get_by_text("Pets").click()
    await expect(page).to_have_title("Pets")
    async with page.expect_navigation():
        await page.get_by_text("Delete").click()
    assert await ask_in_a_new_chat() == "Noted."
