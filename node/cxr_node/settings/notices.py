"""The sections that say who is told that a study is flagged."""

import base64
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from cxr_node.faults import Unavailable
from cxr_node.settings.destinations import Recipient, SocketAddress, WebAddress
from cxr_node.settings.fields import Name, Port, Secret

# HL7 table 0211, with Python's name for each.
HL7_CHARACTER_SETS = {
    "UNICODE UTF-8": "utf-8",
    "ASCII": "ascii",
    **{f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)},
}
_SHORTEST_KEY_BYTES = 24


def _hl7_field(text: str) -> str:
    if not (text.isascii() and text.isprintable()) or set(text) & set("|~\\&"):
        raise ValueError("must be ASCII with none of | ~ \\ &; ^ separates components")
    return text


Hl7Field = Annotated[str, Field(max_length=180), AfterValidator(_hl7_field)]


class Subscriber(Recipient):
    """Gets one message for each flagged study."""

    head_start_seconds: float = Field(2, ge=0, le=60)
    max_study_age_days: PositiveInt | None = None  # A PACS forwards imported priors too.


class Worklist(Subscriber, SocketAddress):
    """One of the [[worklists]], which get HL7 v2 over MLLP."""

    protocol: ClassVar[str] = "HL7"

    name: Name = "ris"
    port: Port = 2575
    sending_application: Hl7Field = "CXR_TRIAGE"
    sending_facility: Hl7Field = ""
    receiving_application: Hl7Field = ""
    receiving_facility: Hl7Field = ""
    processing_id: Literal["P", "T", "D"] = "P"
    # The highest, so that a worklist which simply copies it can never move a study down.
    priority: Hl7Field = "S^Stat^HL70485"
    abnormal_flag: Hl7Field = "A"
    result_status: Literal["P", "R"] = "P"
    character_set: str = "UNICODE UTF-8"
    require_application_ack: bool = False

    @field_validator("priority")
    @classmethod
    def _raises(cls, priority: str) -> str:
        if priority.partition("^")[0].strip().upper() in ("", "R", "ROUTINE"):
            raise ValueError("must be a code above routine")
        return priority

    @field_validator("character_set")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in HL7_CHARACTER_SETS:
            raise ValueError(f"must be one of {', '.join(HL7_CHARACTER_SETS)}")
        return name


class Webhook(Subscriber, WebAddress):
    """One of the [[webhooks]], which get a signed POST."""

    protocol: ClassVar[str] = "Webhook"

    name: Name = "webhook"
    secret: Secret
    include_patient_name: bool = False

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: Secret) -> Secret:
        if secret.value is not None:  # A file may be mounted only where workers run.
            try:
                signing_key(secret)
            except Unavailable as error:
                raise ValueError(str(error)) from None
        return secret


def signing_key(secret: Secret) -> bytes:
    """Decode a webhook's secret. Raises Unavailable if it is too short or not Base64."""
    try:
        key = base64.b64decode(secret.reveal().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY_BYTES:
        raise Unavailable(
            f"the secret must be at least {_SHORTEST_KEY_BYTES} random bytes in Base64, "
            "as from: openssl rand -base64 32"
        )
    return key
