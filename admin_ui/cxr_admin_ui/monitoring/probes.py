"""What supervisors and Prometheus ask for. None of it concerns any patient."""

from http import HTTPStatus

from flask import Blueprint, Response
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cxr_admin_ui.site import site
from cxr_admin_ui.web.access import for_viewers, open_to_all
from cxr_worker.monitoring import health
from cxr_worker.monitoring.metrics import NodeCollector

blueprint = Blueprint("probes", __name__)


@blueprint.get("/healthz")
@open_to_all
def healthz() -> ResponseReturnValue:
    """The web server answers."""
    return {"status": "ok"}


@blueprint.get("/readyz")
@open_to_all
def readyz() -> ResponseReturnValue:
    """Whether images are being received and analysed."""
    failing = sorted(health.problems(site.store))  # Only the parts: the causes name hosts.
    status = HTTPStatus.SERVICE_UNAVAILABLE if failing else HTTPStatus.OK
    return {"ready": not failing, "failing": failing}, status


@blueprint.get("/metrics")
@for_viewers
def metrics() -> ResponseReturnValue:
    """The whole node's metrics, for Prometheus."""
    text = generate_latest(NodeCollector(site.settings, site.store))
    return Response(text, content_type=CONTENT_TYPE_LATEST)
