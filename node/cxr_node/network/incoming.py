"""Streaming a data set to the spool as it arrives, so that memory does not grow with its size."""

import time
from io import BytesIO
from typing import Any

import xxhash
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage

from cxr_node.dicom.encoding import file_start
from cxr_node.dicom.limits import MAX_OBJECT_BYTES
from cxr_node.dicom.sop_classes import IMAGE_CLASSES
from cxr_node.store.spool import Spool, SpoolFile

_HEAD_BYTES = 1 << 18  # Enough of an object that is not kept to list it.


class IncomingObject(BytesIO):
    """Stands in for the buffer in which pynetdicom collects a data set.

    An image goes to `file`. Of anything else only the start is kept, in the buffer itself.
    """

    def __init__(self, message: DIMSEMessage, association: Association, spool: Spool) -> None:
        super().__init__()
        self._message: DIMSEMessage | None = message
        self._association, self._spool = association, spool
        self._hash = xxhash.xxh3_128()
        self.started = time.perf_counter()
        self.size = 0
        self.preamble = b""
        self.file: SpoolFile | None = None
        self.error: OSError | None = None

    @property
    def content_hash(self) -> str:
        """The hash of the data set's bytes so far."""
        return self._hash.hexdigest()

    def write(self, data: Any, /) -> int:
        """Take the next fragment. A failure of the spool is kept in `error`."""
        try:
            if self._message is not None:
                message, self._message = self._message, None
                self._begin(message)
            if self.size < _HEAD_BYTES:
                super().write(data[:_HEAD_BYTES])
            self.size += len(data)
            self._hash.update(data)
            if self.size > MAX_OBJECT_BYTES:
                self.discard()
            elif self.file:
                self.file.write(data)
        except OSError as error:
            # The rest must still be read, or the sender would see an abort instead of a refusal.
            self.error = error
            self.discard()
        return len(data)

    def discard(self) -> None:
        """Remove the spool file, if there is one."""
        file, self.file = self.file, None
        if file:
            file.discard()

    def _begin(self, message: DIMSEMessage) -> None:
        command = message.command_set
        if "AffectedSOPInstanceUID" not in command:
            return
        context = next(
            each
            for each in self._association.accepted_contexts
            if each.context_id == message.context_id
        )
        instance, syntax = command.AffectedSOPInstanceUID or "0", context.transfer_syntax[0]
        self.preamble = file_start(str(command.AffectedSOPClassUID), str(instance), syntax)
        if command.AffectedSOPClassUID in IMAGE_CLASSES:
            self.file = self._spool.create()
            self.file.write(self.preamble)
