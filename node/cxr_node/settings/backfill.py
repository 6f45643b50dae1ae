"""The [backfill] section."""

from pydantic import Field, PositiveFloat, PositiveInt

from cxr_node.settings.destinations import DicomPeer
from cxr_node.settings.fields import AETitle, Section


class BackfillSettings(Section):
    """Where past studies are fetched from, and how fast."""

    ae_title: AETitle = "CXR_BACKFILL"  # The listener's second name, to which images are moved.
    source: DicomPeer | None = None  # Only if queries go elsewhere than results.
    studies_per_minute: PositiveFloat = 30
    max_queued: PositiveInt = 20
    min_free_mb: int = Field(5000, ge=0)
    timeout_seconds: PositiveFloat = 300  # An archive may have to fetch from tape.
