"""Checking an installation part by part, without sending any image or result."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from sqlalchemy import func, select

from cxr_models.version import SHIPPED, read_manifest
from cxr_node.delivery.sender import Rejected
from cxr_node.delivery.senders import sender_for
from cxr_node.faults import SetupError, Unavailable
from cxr_node.network import tls
from cxr_node.settings import Destination, Recipient, Settings
from cxr_node.status import Status
from cxr_node.store import Store, policies
from cxr_node.store.tables import Case, Delivery
from cxr_worker import broker
from cxr_worker.inference.readers import Readers
from cxr_worker.monitoring import backlog, certificates, health
from cxr_worker.versions.registry import Registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Check:
    subject: str
    passed: bool
    detail: str
    warning: bool = False  #: it passed, but an admin should know


class _Caution(Exception):
    """Nothing is broken, but this may not be what the admin expects."""


def examine(settings: Settings) -> Iterator[Check]:
    """Check each part in turn. One that fails stops no other."""
    store = cache(partial(Store.open, settings))
    checks: dict[str, Callable[[], str]] = {
        "config": lambda: _config(settings),
        "database": lambda: _database(settings, store()),
        "disk": lambda: _disk(settings, store()),
        "broker": lambda: _broker(settings),
        "inference": lambda: _inference(settings, store()),
        "processes": lambda: _processes(store()),
        "mode": lambda: _mode(store()),
    }
    for certificate in certificates.configured(settings):
        checks[certificate.key] = partial(_certificate, certificate)
    for destination in settings.recipients:
        checks[f"destination {destination.name}"] = partial(_destination, settings, destination)
    for subject, check in checks.items():
        try:
            yield Check(subject, True, check())
        except (SetupError, Unavailable, Rejected, OSError) as error:
            yield Check(subject, False, str(error))
        except _Caution as caution:
            yield Check(subject, True, str(caution), warning=True)
        except Exception as error:
            log.exception("the check of %s failed", subject)
            yield Check(subject, False, f"internal error ({type(error).__name__})")


def _config(settings: Settings) -> str:
    if not settings.recipients:
        raise SetupError("there are no [[destinations]], so results go nowhere")
    listener = settings.listener
    for caller in listener.allowed_callers:
        if not any(each.serves([caller]) for each in settings.recipients):
            raise SetupError(f"no destination has {caller} in callers, so its results go nowhere")
    if listener.tls:
        tls.server_context(listener.tls)
    callers = ", ".join(listener.allowed_callers)
    return f"{listener.ae_title} on {listener.host}:{listener.port} admits {callers}"


def _database(settings: Settings, store: Store) -> str:
    store.db.check_every_page()
    pending = select(Delivery.destination).where(Delivery.due_at.is_not(None)).distinct()
    with store.db.read() as session:
        stranded = set(session.scalars(pending)) - {each.name for each in settings.recipients}
        quarantined = session.scalar(select(func.count()).where(Case.status == Status.QUARANTINED))
    if stranded:
        raise SetupError(
            f"results wait for {', '.join(sorted(stranded))}, which the config no longer names"
        )
    return f"{store.db.engine.name}, schema up to date, {quarantined} images in quarantine"


def _disk(settings: Settings, store: Store) -> str:
    health.check_disk(settings, store)
    with store.db.read() as session:
        if damaged := backlog.damaged_images(session):
            raise SetupError(f"images that are missing or damaged, to be sent again: {damaged}")
    return f"{store.spool.free_bytes() / 2**30:.1f} GiB free in {settings.data_dir}"


def _broker(settings: Settings) -> str:
    if settings.broker_url is None:
        return "none: steps are woken within the process"
    broker.ping(settings.broker_url.get_secret_value())
    return "Redis answers"


def _inference(settings: Settings, store: Store) -> str:
    registry = Registry(settings, store)
    registry.initialise()
    version = registry.active()
    Readers(settings, registry).check(version.id)
    where = f"Triton at {settings.triton_url}" if settings.triton_url else "this machine"
    shipped, _ = read_manifest(SHIPPED)
    offer = "" if shipped == version.id else f"; this release's own, {shipped}, is a candidate"
    return f"version {version.id} is ready on {where}{offer}"


def _processes(store: Store) -> str:
    if problems := health.problems(store):
        raise Unavailable("; ".join(dict.fromkeys(problems.values())))
    return "a listener and a worker are running"


def _mode(store: Store) -> str:
    with store.db.read() as session:
        if policies.current(session).silent:
            raise _Caution("silent: images are analysed, and no result is sent")
    return "live: results are sent"


def _certificate(certificate: certificates.Certificate) -> str:
    detail = str(certificate).removeprefix(f"{certificate.key} ")
    if not certificate.is_valid:
        raise SetupError(detail)
    if certificate.needs_attention:
        raise _Caution(detail)
    return detail


def _destination(settings: Settings, destination: Recipient) -> str:
    sender = sender_for(destination, settings)
    try:
        findings = [sender.check()]
    finally:
        sender.close()
    if security := destination.encryption:
        findings.append(f"its certificate is {'trusted' if security.verify else 'NOT CHECKED'}")
    if (
        isinstance(destination, Destination)
        and destination.commitment
        and destination.ae_title not in settings.listener.allowed_callers
    ):
        findings.append(f"add {destination.ae_title} to allowed_callers if it calls back to report")
    return "; ".join(findings)
