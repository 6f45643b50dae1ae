"""What supervisors and Prometheus ask for. None of it concerns any patient."""

from http import HTTPStatus

from flask import Blueprint, Response
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_worker import health
from cxr_worker.metrics import NodeCollector


def blueprint(settings: Settings, store: Store) -> Blueprint:
    probes = Blueprint("probes", __name__)
    registry = CollectorRegistry()
    registry.register(NodeCollector(settings, store))

    @probes.get("/healthz")
    def healthz() -> ResponseReturnValue:
        return {"status": "ok"}

    @probes.get("/readyz")
    def readyz() -> ResponseReturnValue:
        failing = sorted(health.problems(store))  # Only the parts: the causes name hosts.
        status = HTTPStatus.SERVICE_UNAVAILABLE if failing else HTTPStatus.OK
        return {"ready": not failing, "failing": failing}, status

    @probes.get("/metrics")
    def metrics() -> ResponseReturnValue:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    return probes
