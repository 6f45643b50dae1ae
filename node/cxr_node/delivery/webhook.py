"""A flagged study as JSON, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import json
import time
from datetime import UTC, datetime

from cxr_node.delivery.flag import Flag
from cxr_node.delivery.sender import Parcel
from cxr_node.delivery.web import WebSender
from cxr_node.results import documented, wording
from cxr_node.settings.notices import Webhook, signing_key


def event(webhook: Webhook, flag: Flag, event_id: str) -> bytes:
    """The JSON body that says that a study is flagged."""
    header, reading = flag.header, flag.reading
    data = {
        "case_id": flag.case_id,
        "patient_id": header.patient_id,
        "issuer_of_patient_id": header.issuer,
        "accession_number": header.accession,
        "study_instance_uid": header.study_uid,
        "sop_instance_uid": header.sop_instance_uid,
        "finding": reading.finding,
        **documented.webhook_fields(reading),
        "findings": reading.as_json()["findings"],
        "model_version": reading.version_id,
        "comment": f"{wording.headline(reading)}. {wording.scope(reading)} {wording.DISCLAIMER}",
    }
    if webhook.include_patient_name:
        data["patient_name"] = header.patient_name
    at = datetime.now(UTC).isoformat(timespec="seconds")
    body = {"id": event_id, "type": "study.flagged", "timestamp": at, "data": data}
    return json.dumps(body, default=float).encode()


class WebhookSender(WebSender):
    """A Sender that posts signed JSON."""

    def __init__(self, webhook: Webhook) -> None:
        super().__init__(webhook)
        self._secret, url = webhook.secret, webhook.parts
        self._target = (url.path or "/") + (f"?{url.query}" if url.query else "")

    def send(self, parcel: Parcel) -> None:
        """Post one event."""
        # Each attempt is signed with its own time, so that a receiver can refuse a replay.
        body, sent_at = parcel.read(), str(int(time.time()))
        signed = f"{parcel.uid}.{sent_at}.".encode() + body
        signature = base64.b64encode(hmac.digest(signing_key(self._secret), signed, "sha256"))
        headers = {
            "Content-Type": "application/json",
            "webhook-id": parcel.uid,
            "webhook-timestamp": sent_at,
            "webhook-signature": f"v1,{signature.decode()}",
        }
        self.request("POST", self._target, headers, body).raise_unless_success()

    def check(self) -> str:
        """Check the secret, and connect."""
        signing_key(self._secret)
        return super().check()
