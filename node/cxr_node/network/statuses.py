"""DIMSE statuses of the Storage Service Class (PS3.4 B.2.3, PS3.7 C)."""

from enum import IntEnum


class StoreStatus(IntEnum):
    """The statuses that the node sends or tells apart."""

    SUCCESS = 0x0000
    PROCESSING_FAILURE = 0x0110
    DUPLICATE_INSTANCE = 0x0111
    RESOURCE_LIMITATION = 0x0213
    OUT_OF_RESOURCES = 0xA700
    CANNOT_UNDERSTAND = 0xC000


def is_transient(status: int) -> bool:
    """Whether a failure speaks of the peer's own state, and not of the object."""
    transient = (StoreStatus.PROCESSING_FAILURE, StoreStatus.RESOURCE_LIMITATION)
    return status & 0xFF00 == StoreStatus.OUT_OF_RESOURCES or status in transient
