"""The SOP classes and transfer syntaxes that the node reads and writes."""

from collections.abc import Mapping

from pydicom import uid

from cxr_node.results.kinds import ResultKind

IMAGE_CLASSES: tuple[uid.UID, ...] = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
    # Film digitisers write single frames in these two.
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
)

RESULT_CLASSES: Mapping[ResultKind, uid.UID] = {
    ResultKind.SR: uid.ComprehensiveSRStorage,
    ResultKind.HEATMAP: uid.SecondaryCaptureImageStorage,
    ResultKind.TEXT_SR: uid.BasicTextSRStorage,
}


def _named(value: str, name: str, keyword: str) -> uid.UID:
    """Teach pydicom a transfer syntax that is newer than its dictionary."""
    uid.UID_dictionary.setdefault(value, (name, "Transfer Syntax", "", "", keyword))  # type: ignore[attr-defined]
    return uid.UID(value)


JPEG_XL_LOSSLESS = _named("1.2.840.10008.1.2.4.110", "JPEG XL Lossless", "JPEGXLLossless")
JPEG_XL_FROM_JPEG = _named(
    "1.2.840.10008.1.2.4.111", "JPEG XL JPEG Recompression", "JPEGXLJPEGRecompression"
)
JPEG_XL = _named("1.2.840.10008.1.2.4.112", "JPEG XL", "JPEGXL")

# In order of preference. A sender that offers a choice is never made to compress, and lossy
# syntaxes come last so that one is chosen only when the sender has nothing better.
TRANSFER_SYNTAXES: tuple[uid.UID, ...] = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEG2000Lossless,
    JPEG_XL_LOSSLESS,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLSNearLossless,
    uid.HTJ2K,
    uid.JPEG2000,
    JPEG_XL,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
    JPEG_XL_FROM_JPEG,
)
