"""Each part of the distributed node fails in mid-burst, and nothing is lost or doubled."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from cxr_node.store.tables import Job
from cxr_worker.monitoring import health
from tests.faults.burst import assert_settled, burst
from tests.faults.cluster import cluster
from tests.support.pacs import send
from tests.support.processes import free_port, wait_until
from tests.support.radiographs import radiograph


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def in_mid_burst(parts):
    return burst(parts.site, parts.pacs)


def signal_a_worker_with_cases_in_hand(parts, number):
    parts.triton.hang()  # So that cases stay in hand, outside any transaction.
    wait_until(lambda: len(parts.site.rows(Job, Job.lease.is_not(None))) == 4, "every thread")
    parts.workers[0].signal(number)
    parts.triton.resume()


def test_sigkill_of_the_listener(parts):
    with in_mid_burst(parts):
        parts.listener.kill()
        parts.listener.start()


def test_sigkill_of_a_worker_whose_cases_the_other_takes_over(parts):
    with in_mid_burst(parts):
        signal_a_worker_with_cases_in_hand(parts, signal.SIGKILL)
    parts.workers[0].kill()
    parts.workers[0].start()


def test_a_worker_that_freezes_and_comes_back_commits_nothing_twice(parts):
    with in_mid_burst(parts) as images:
        signal_a_worker_with_cases_in_hand(parts, signal.SIGSTOP)
    parts.workers[0].signal(signal.SIGCONT)
    assert parts.workers[0].terminate() == 0
    assert_settled(parts.site, parts.pacs, images)
    parts.workers[0].start()


def test_redis_flushed(parts):
    with in_mid_burst(parts):
        parts.redis.flush()


def test_redis_frozen_delays_neither_sender_nor_results(parts):
    with in_mid_burst(parts):
        parts.redis.signal(signal.SIGSTOP)
    parts.redis.signal(signal.SIGCONT)


def test_redis_killed_and_the_workers_consume_again_when_it_is_back(parts):
    with in_mid_burst(parts):
        parts.redis.kill()
    parts.redis.start()
    with redis.Redis.from_url(parts.redis.url) as client:
        wait_until(
            lambda: [each["cmd"] for each in client.client_list()].count("brpop") == 2,
            "both workers",
        )


def test_postgresql_restarted_and_senders_told_to_retry_meanwhile(parts):
    refused = radiograph()
    with in_mid_burst(parts):
        parts.database.kill()
        assert send(parts.site.port, refused) == [0xA700]
        assert "database" in health.problems(parts.site.store)
        parts.database.start()
    kept = (file.read_bytes() for file in parts.site.store.spool.root.rglob("*.dcm"))
    assert not any(refused.SOPInstanceUID.encode() in content for content in kept)


def test_triton_hanging_and_then_restarted(parts):
    def wait_for_error(text):
        wait_until(lambda: parts.site.rows(Job, Job.error.contains(text)), text)

    with in_mid_burst(parts):
        parts.triton.hang()
        wait_for_error("Deadline Exceeded")
        parts.triton.kill()
        parts.triton.resume()
        wait_for_error("failed to connect")
        wait_until(
            lambda: "Triton" in health.problems(parts.site.store).get("worker", ""),
            "readiness to show it",
        )
        parts.triton.start()


def test_two_listeners_given_the_same_images_at_once(parts):
    port, images = free_port(), [radiograph() for _ in range(6)]
    with (
        parts.site.process("listen", CXR_TRIAGE_LISTENER__PORT=port),
        ThreadPoolExecutor(2) as pool,
    ):
        statuses = list(pool.map(lambda each: send(each, *images), (port, parts.site.port)))
    assert statuses == [[0x0000] * 6] * 2
    assert_settled(parts.site, parts.pacs, images)
