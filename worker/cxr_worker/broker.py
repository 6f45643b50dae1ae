"""Waking workers in other processes, with Celery on Redis.

A message carries nothing and may be lost or repeated: the database says what is due, in what
order, and a sweeper takes up whatever no message has.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from celery import Celery
from celery.worker import state
from kombu.exceptions import OperationalError
from redis import Redis, RedisError

from cxr_node.faults import Unavailable
from cxr_node.threads import Loop

log = logging.getLogger(__name__)

_TASK = "cxr_triage.analyse"
_SOCKET = {"socket_timeout": 3, "socket_connect_timeout": 3}  # A frozen Redis must block nobody.
_EXPIRY_SECONDS = 60


def _app(url: str) -> Celery:
    app = Celery("cxr_triage", broker=url, set_as_current=False)
    app.conf.update(
        broker_transport_options={**_SOCKET, "max_retries": 0},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_default_queue="cxr-triage",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        # With a limit, a thread pool stalls until the consumer next polls and acknowledges.
        worker_prefetch_multiplier=0,
    )
    return app


def ping(url: str) -> None:
    """Raise Unavailable unless Redis answers."""
    try:
        with Redis.from_url(url, **_SOCKET) as client:
            client.ping()
    except RedisError as error:
        raise Unavailable(f"broker: {error}") from error


@contextmanager
def publishing(url: str) -> Iterator[Callable[[], None]]:
    """Yield a function that wakes a worker, and never waits for Redis."""
    app = _app(url)
    owed = threading.Semaphore(0)

    def publish() -> bool:
        if not owed.acquire(blocking=False):
            return False
        try:
            app.send_task(_TASK, expires=_EXPIRY_SECONDS)
        except (OperationalError, RedisError, OSError) as error:
            while owed.acquire(blocking=False):
                pass  # Left to the sweeper.
            raise Unavailable(f"broker: {error}") from error
        return True

    with Loop("waking workers", publish, interval=3600) as loop:

        def wake() -> None:
            owed.release()
            loop.wake()

        yield wake


@contextmanager
def consuming(url: str, analyse_next: Callable[[], bool], threads: int) -> Iterator[None]:
    """Run a Celery worker whose task analyses until nothing is due."""
    app = _app(url)
    # One task at work and one waiting for each thread. A spare thread drops the other messages,
    # which under overload would pile up in memory.
    places = 2 * threads
    admitted = threading.Semaphore(places)

    def analyse() -> None:
        if not admitted.acquire(blocking=False):
            return  # The tasks that are waiting will find this work too.
        try:
            with suppress(Unavailable):  # The sweeper retries, with backoff, and logs the cause.
                while analyse_next():
                    pass
        finally:
            admitted.release()

    app.task(name=_TASK, shared=False)(analyse)
    app.set_default()  # It is where the pool's threads look tasks up.
    # Threads share one copy of the models, and leave no inherited connection to a forked child.
    worker = app.WorkController(
        hostname=f"cxr-triage@{socket.gethostname()}",
        pool_cls="threads",
        concurrency=places + 1,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
        ready_callback=lambda _: log.info("Celery worker is ready"),
    )
    thread = threading.Thread(target=worker.start, name="celery", daemon=True)
    thread.start()
    try:
        yield
    finally:
        state.should_stop = 0  # How Celery's own signal handler asks for a warm shutdown.
        thread.join(timeout=3)
