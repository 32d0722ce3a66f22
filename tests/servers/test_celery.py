"""The manual's task on a prefork Celery worker, with one Redis as its broker and its store."""

import celery
import pytest
from celery import states
from celery.exceptions import SoftTimeLimitExceeded

from tests.servers.deployment import Deployment, until


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server):
    url = redis_server.new_url()
    settings = {"CELERY_BROKER_URL": url, "CELERY_RESULT_BACKEND": url}
    with Deployment(tmp_path_factory.mktemp("celery"), url, lease=2, **settings) as site:
        quiet = "--without-mingle", "--without-gossip", "--without-heartbeat"
        site.start("celery", "--app=tasks", "worker", "--pool=prefork", "--concurrency=2", *quiet)
        # Apart, since a result that knows its backend calls Redis when it is collected.
        site.sender = site.enter_context(celery.Celery(broker=url, set_as_current=False))
        site.results = celery.Celery(backend=url, set_as_current=False).backend
        yield site


def say(site, chat, text, **options):
    return site.sender.send_task("tasks.say", [chat, "ann", text], **options).id


def result(site, task):
    until(lambda: site.results.get_state(task) in states.READY_STATES)
    return site.results.get_result(task)


def test_tasks_for_a_busy_chat_retry_and_leave_the_pool_to_others(site):
    first = say(site, "busy", "hold-1")
    site.until_model_has("hold-1")
    waiters = [say(site, "busy", text) for text in "ab"]
    assert result(site, say(site, "tab", "Hi")) == "I have read 1."
    until(lambda: all(site.results.get_state(each) == "RETRY" for each in waiters))

    site.let_model_answer("hold-1")
    results = {result(site, each) for each in (first, *waiters)}
    assert results == {f"I have read {count}." for count in (1, 3, 5)}


def test_a_task_that_is_delivered_again_gets_the_first_result(site):
    for _ in range(2):
        assert result(site, say(site, "twice", "Hi", task_id="same")) == "I have read 1."
        site.results.forget("same")
    assert site.said("twice") == ["Hi"]


def test_a_task_whose_process_is_killed_commits_once(site):
    assert result(site, say(site, "killed", "die")) == "I have read 1."
    assert (site.folder / "die").exists() and site.said("killed") == ["die"]


def test_a_soft_time_limit_rolls_back_and_frees_the_chat(site):
    slow = say(site, "slow", "hold-2", soft_time_limit=0.5)
    assert isinstance(result(site, slow), SoftTimeLimitExceeded)
    assert result(site, say(site, "slow", "Hi")) == "I have read 1."
