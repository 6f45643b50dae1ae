"""The sender for each kind of destination. A protocol's code is loaded only where it is used."""

from cxr_node.delivery.cstore import ReportHandler, StoreSender
from cxr_node.delivery.sender import Sender
from cxr_node.settings import Destination, DicomWeb, Recipient, Settings
from cxr_node.settings.notices import Webhook, Worklist


def sender_for(
    recipient: Recipient, settings: Settings, on_report: ReportHandler | None = None
) -> Sender:
    """Make the sender for a recipient, without connecting."""
    match recipient:
        case Destination():
            return StoreSender(recipient, settings.listener.ae_title, on_report)
        case DicomWeb():
            from cxr_node.delivery.stow import StowSender

            return StowSender(recipient)
        case Worklist():
            from cxr_node.delivery.mllp import MllpSender

            return MllpSender(recipient)
        case Webhook():
            from cxr_node.delivery.webhook import WebhookSender

            return WebhookSender(recipient)
    raise TypeError(f"no sender for {type(recipient).__name__}")
