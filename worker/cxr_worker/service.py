"""The roles of a running node. `serve` takes both; `listen` and `work` take one each."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from cxr_node.delivery.courier import delivering
from cxr_node.receiving.listener import listening
from cxr_node.settings import Settings
from cxr_node.store import Store, policies, retention
from cxr_node.store.leases import Leases
from cxr_node.threads import Loop
from cxr_worker.monitoring.health import Role, beating, check_store, listener_check
from cxr_worker.versions.registry import Registry

_RETENTION_INTERVAL_SECONDS = 3600


@contextmanager
def working(settings: Settings, store: Store) -> Iterator[Callable[[], None]]:
    """Analyse, deliver and expire. Yields a function that wakes an analysing thread."""
    from cxr_node.results import warm_up  # A process that only listens needs none of these.
    from cxr_worker.analysis.analyst import Analyst
    from cxr_worker.inference.readers import Readers

    worker = settings.worker
    registry = Registry(settings, store)
    readers, leases = Readers(settings, registry), Leases(store.db, worker)

    def active_id() -> str:
        with store.db.read() as session:
            return policies.current(session).model_version

    def prepare_results() -> None:
        manifest = registry.manifest(active_id())
        warm_up(manifest.findings, {name: n.outputs for name, n in manifest.networks.items()})

    def check() -> None:
        check_store(store)
        readers.check(active_id())

    with ExitStack() as stack:
        stack.enter_context(leases.watchdog())
        stack.enter_context(beating(store, Role.WORKER, check))
        stack.enter_context(ThreadPoolExecutor(1)).submit(prepare_results)
        stack.enter_context(leases.renewal)
        wake_couriers = stack.enter_context(delivering(settings, store, leases))
        analyst = Analyst(settings, store, leases, readers, wake_couriers)
        sweep: Callable[[], bool] = analyst.analyse_next
        if settings.broker_url:
            from cxr_worker.broker import consuming

            url = settings.broker_url.get_secret_value()
            stack.enter_context(consuming(url, analyst.analyse_next, worker.threads))
            sweep = partial(analyst.analyse_next, overdue_by=worker.sweep_seconds)
        sweeper = stack.enter_context(Loop("analysis", sweep, worker.sweep_seconds, worker.threads))
        stack.callback(analyst.stop)
        expire = partial(retention.expire, store, settings.retention.days)
        stack.enter_context(Loop("retention", expire, _RETENTION_INTERVAL_SECONDS))
        yield sweeper.wake


@contextmanager
def receiving(
    settings: Settings, store: Store, wake: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Listen. Workers are woken through the broker if there is one, else by `wake`."""
    with ExitStack() as stack:
        if settings.broker_url:
            from cxr_worker.broker import publishing

            wake = stack.enter_context(publishing(settings.broker_url.get_secret_value()))
        stack.enter_context(listening(settings, store, wake))
        stack.enter_context(beating(store, Role.LISTENER, listener_check(settings, store)))
        yield
