"""The manual's Flask bot, on gunicorn."""

from concurrent.futures import ThreadPoolExecutor

import flask
import pytest

from tests.servers.deployment import Deployment, until


def cookie(user):
    app = flask.Flask("client")
    app.secret_key = "test"
    signed = app.session_interface.get_signing_serializer(app).dumps({"user": user})
    return {"Cookie": f"session={signed}"}


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("sqlite", "--workers=2"),
        ("sqlite", "--threads=2"),
        ("sqlite", "--workers=2 --preload"),
        ("postgres", "--workers=2 --preload"),
        ("redis", "--workers=2 --preload"),
    ],
)
def test_a_busy_chat_holds_up_no_other_chat_nor_its_users_second_tab(
    request, tmp_path, backend, options
):
    def say(path, text, user="ann"):
        return client.post(f"/chats/{path}", json={"text": text}, headers=cookie(user))

    url = request.getfixturevalue(f"{backend}_url")
    with ThreadPoolExecutor(5) as pool, Deployment(tmp_path, url, FLASK_SECRET_KEY="test") as site:
        client = site.gunicorn(*options.split(), "flask_entry:app")
        first = pool.submit(say, "busy/1", "hold")
        site.until_model_has("hold")
        assert [each.status_code for each in pool.map(say, ["busy/2"] * 4, "abcd")] == [429] * 4
        assert say("other/1", "Hi", "bob").json() == {"result": "I have read 1."}
        assert say("tab/1", "Hi").json() == {"result": "I have read 1."}

        site.let_model_answer("hold")
        assert first.result().json() == say("busy/1", "hold").json() == {"result": "I have read 1."}
        assert say("busy/2", "Hi").json() == {"result": "I have read 3."}
        assert site.said("busy") == ["hold", "Hi"]


def test_one_sync_worker_accepts_and_reports_while_the_model_thinks(tmp_path, sqlite_url):
    def post(path, text):
        response = client.post(f"/inbox/{path}", json={"text": text}, headers=cookie("ann"))
        assert response.status_code == 202

    def poll(path, user="ann"):
        return client.get(f"/inbox/{path}", headers=cookie(user)).json()

    with Deployment(tmp_path, sqlite_url, FLASK_SECRET_KEY="test") as site:
        client = site.gunicorn("inbox:app")
        site.start("turnstate", "work", "inbox:worker")
        for id, text in enumerate(["hold", "b", "c"]):
            post(f"busy/{id}", text)
            post(f"busy/{id}", text)
        site.until_model_has("hold")
        post("tab/0", "Hi")
        until(lambda: poll("tab/0")["result"] == "I have read 1.")
        assert poll("busy/2")["status"] == "pending"

        site.let_model_answer("hold")
        until(lambda: poll("busy/2")["result"] == "I have read 5.")
        assert site.said("busy") == ["hold", "b", "c"]
        assert poll("busy/2", "bob") == {"status": "unknown", "result": None, "error": None}
