import pytest
from hypothesis import settings

from cxr_worker.versions.registry import Registry
from tests.support.node import Site
from tests.support.pacs import Pacs
from tests.support.servers import PostgreSQL

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def pacs():
    with Pacs() as receiver:
        yield receiver


@pytest.fixture
def site(tmp_path, pacs):
    """An embedded node's config, with `pacs` as its destination. Nothing is started."""
    return Site(tmp_path, destinations=[pacs.destination])


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    # It never crashes, and its many databases are slow to delete once they have been synced.
    with PostgreSQL(tmp_path_factory.mktemp("postgresql"), "--fsync=off") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def stored_site(request, site):
    """`site`, with its store ready, once on each database."""
    if request.param == "postgresql":
        site.configure(database_url=request.getfixturevalue("postgresql").new_database())
    Registry(site.settings, site.store).initialise()
    yield site
    site.store.db.engine.dispose()
