"""Opening DICOM, PNG and JPEG images, which all end in the same rendering."""

from dataclasses import replace
from pathlib import Path

from pydicom.dataset import Dataset

from cxr_node.dicom.elements import TOO_LARGE
from cxr_node.dicom.limits import MAX_OBJECT_BYTES
from cxr_node.dicom.parsing import read_dataset
from cxr_node.dicom.selection import select
from cxr_node.errors import Declined, NotForUs, Unreadable
from cxr_node.pixels import picture_files
from cxr_node.pixels.colour import grey_of
from cxr_node.pixels.display import render
from cxr_node.pixels.frames import decode_frame
from cxr_node.pixels.layout import Layout
from cxr_node.pixels.orientation import Orientation
from cxr_node.pixels.picture import Samples, SourceImage
from cxr_node.pixels.stored_values import BitField, StoredValues, stored_values


def image_of(dataset: Dataset, *, in_full: bool = False) -> SourceImage:
    """Decode and render an image. Raises Declined or Unreadable.

    Where the pixels refute Rows and Columns, `dataset` is corrected, since results scale by them.
    """
    notes: list[str] = []
    stated = Layout.of(dataset)
    frame, layout = decode_frame(dataset, stated, notes, in_full=in_full)
    if frame.ndim == 3 or layout.photometric == "PALETTE COLOR":
        stored = _plain(grey_of(frame, dataset))
    else:
        stored = stored_values(frame, layout)
    notes += stored.notes
    picture = render(stored, dataset, notes, layout)
    if layout != stated:
        dataset.add_new("Rows", "US", layout.rows)
        dataset.add_new("Columns", "US", layout.columns)
    return SourceImage(picture, dataset, tuple(notes), Orientation.of(dataset))


def open_image(path: Path, *, in_full: bool = False) -> SourceImage:
    """Open a file by its content, not its name. DICOM has to pass the header rules first.

    Raises Declined or Unreadable, and OSError if the file itself cannot be read.
    """
    with path.open("rb") as file:
        start = file.read(132)
    is_png = start.startswith(picture_files.PNG_SIGNATURE)
    # A DICOM preamble may hold anything, another format's signature included.
    if start[128:] == b"DICM" or not (is_png or start.startswith(picture_files.JPEG_SIGNATURE)):
        return _open_dicom(path, in_full)
    if path.stat().st_size > MAX_OBJECT_BYTES:
        raise Unreadable(TOO_LARGE)
    decode = picture_files.decode_png if is_png else picture_files.decode_jpeg
    return SourceImage(render(_plain(decode(path.read_bytes())), Dataset(), []))


def _open_dicom(path: Path, in_full: bool) -> SourceImage:
    doubt = select(read_dataset(path, pixels=False))
    try:
        return replace(image_of(read_dataset(path), in_full=in_full), doubt=doubt)
    except Declined, Unreadable:
        if doubt:  # No pixels speak against the header.
            raise NotForUs(doubt) from None
        raise


def _plain(samples: Samples) -> StoredValues:
    return StoredValues(samples, BitField(8 * samples.itemsize))
