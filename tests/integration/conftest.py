from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import trustme

from cxr_node.receiving.listener import listening
from cxr_node.store.leases import Leases
from cxr_worker.analysis.analyst import Analyst
from cxr_worker.inference.readers import Readers
from cxr_worker.versions.registry import Registry
from tests.support.cases import flag_from
from tests.support.node import Site


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """`ca` signed `local`, for 127.0.0.1, and `elsewhere`. Another authority signed `forged`."""
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")

    def issue(name, signer, host):
        leaf, files = signer.issue_cert(host), (folder / f"{name}.crt", folder / f"{name}.key")
        leaf.cert_chain_pems[0].write_to_path(files[0])
        leaf.private_key_pem.write_to_path(files[1])
        return {"certificate": str(files[0]), "private_key": str(files[1])}

    return SimpleNamespace(
        ca=str(folder / "ca.pem"),
        local=issue("local", authority, "127.0.0.1"),
        elsewhere=issue("elsewhere", authority, "pacs.example.org"),
        forged=issue("forged", trustme.CA(), "127.0.0.1"),
    )


@pytest.fixture(scope="session")
def readers(tmp_path_factory):
    """The shipped models, loaded once."""
    site = Site(tmp_path_factory.mktemp("readers"))
    registry = Registry(site.settings, site.store)
    registry.initialise()
    return Readers(site.settings, registry)


@pytest.fixture
def stepped_node(readers):
    """Run a site's listener, and give its analyst to be stepped by hand. Every chest is flagged."""

    @contextmanager
    def run(site):
        store = site.store
        Registry(site.settings, store).initialise()
        flag_from(store, 0)
        site.configure(worker={"lease_seconds": 600})
        leases = Leases(store.db, site.settings.worker)
        analyst = Analyst(site.settings, store, leases, readers, lambda: None)

        def analyse_all():
            while analyst.analyse_next():
                pass

        with listening(site.settings, store, lambda: None):
            yield analyse_all

    return run
