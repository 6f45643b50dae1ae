"""The [listener] section."""

from pydantic import Field, IPvAnyNetwork, PositiveFloat, PositiveInt

from cxr_node.settings.fields import AETitle, Host, Port, Section
from cxr_node.settings.tls import ServerTls


class ListenerSettings(Section):
    """Where the node listens for DICOM, and whom it admits."""

    host: Host = "127.0.0.1"
    port: Port = 11112
    ae_title: AETitle = "CXR_TRIAGE"
    allowed_callers: tuple[AETitle, ...] = Field(("PACS",), min_length=1)
    allowed_addresses: tuple[IPvAnyNetwork, ...] | None = Field(None, min_length=1)
    tls: ServerTls | None = None
    max_associations: PositiveInt = 128
    idle_seconds: PositiveFloat = 60
    min_free_mb: int = Field(500, ge=0)
