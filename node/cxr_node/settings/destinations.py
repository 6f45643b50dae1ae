"""The sections that say where results go."""

from pydantic import Field, PositiveFloat

from cxr_node.results.kinds import ResultKind
from cxr_node.settings.fields import AETitle, Host, Name, Port, Section


class Destination(Section):
    name: Name = "pacs"
    host: Host = "127.0.0.1"
    port: Port = 4242
    ae_title: AETitle = "PACS"
    objects: tuple[ResultKind, ...] = Field((ResultKind.SR, ResultKind.HEATMAP), min_length=1)
    send_unflagged: bool = True
    timeout_seconds: PositiveFloat = 30
