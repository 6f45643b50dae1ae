"""The distributed node as real processes: PostgreSQL, Redis, Triton, a listener and workers."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.support.node import Site
from tests.support.pacs import Pacs
from tests.support.servers import PostgreSQL, Redis, Triton


@contextmanager
def cluster(folder, workers=2, pacs=None):
    """`pacs` is a receiver that is already started."""
    with ExitStack() as stack:
        start = stack.enter_context
        pacs, database = pacs or start(Pacs()), start(PostgreSQL(folder))
        redis, triton = start(Redis(folder)), start(Triton(folder))
        site = Site(
            folder,
            database_url=database.new_database(),
            broker_url=redis.url,
            triton_url=triton.url,
            worker={"lease_seconds": 4, "inference_timeout_seconds": 5},
            destinations=[pacs.destination | {"timeout_seconds": 5}],
        )
        yield SimpleNamespace(
            site=site,
            pacs=pacs,
            database=database,
            redis=redis,
            triton=triton,
            listener=start(site.process("listen")),
            workers=[start(site.process("work")) for _ in range(workers)],
        )
