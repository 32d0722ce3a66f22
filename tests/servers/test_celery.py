"""The manual's task on a prefork Celery worker, with one Redis as its broker and its store."""

import celery
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from tests.servers.deployment import Deployment, until


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server):
    url = redis_server.new_url()
    settings = {"CELERY_BROKER_URL": url, "CELERY_RESULT_BACKEND": url}
    with Deployment(tmp_path_factory.mktemp("celery"), url, lease=2, **settings) as site:
        quiet = "--without-mingle", "--without-gossip", "--without-heartbeat"
        site.start("celery", "--app=tasks", "worker", "--pool=prefork", "--concurrency=2", *quiet)
        site.celery = site.enter_context(
            celery.Celery(broker=url, backend=url, set_as_current=False)
        )
        yield site


def say(site, chat, text, **options):
    return site.celery.send_task("tasks.say", [chat, "ann", text], **options)


def test_tasks_for_a_busy_chat_retry_and_leave_the_pool_to_others(site):
    first = say(site, "busy", "hold-1")
    site.until_model_has("hold-1")
    waiters = [say(site, "busy", text) for text in "ab"]
    assert say(site, "tab", "Hi").get(60) == "I have read 1."
    until(lambda: all(each.state == "RETRY" for each in waiters))

    site.let_model_answer("hold-1")
    results = {each.get(60) for each in (first, *waiters)}
    assert results == {f"I have read {count}." for count in (1, 3, 5)}


def test_a_task_that_is_delivered_again_gets_the_first_result(site):
    for _ in range(2):
        task = say(site, "twice", "Hi", task_id="same")
        until(task.ready)
        assert site.celery.backend.get_result("same") == "I have read 1."
        task.forget()
    assert site.said("twice") == ["Hi"]


def test_a_task_whose_process_is_killed_commits_once(site):
    assert say(site, "killed", "die").get(60) == "I have read 1."
    assert (site.folder / "die").exists() and site.said("killed") == ["die"]


def test_a_soft_time_limit_rolls_back_and_frees_the_chat(site):
    with pytest.raises(SoftTimeLimitExceeded):
        say(site, "slow", "hold-2", soft_time_limit=0.5).get(60)
    assert say(site, "slow", "Hi").get(60) == "I have read 1."
