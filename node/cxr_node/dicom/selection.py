"""Deciding from the header alone whether an object is worth decoding.

Headers lie in both directions, and the two mistakes are not equal. A knee that is let through
meets the check on the pixels, but a chest that is turned away here vanishes in silence. So only
a known word for something else turns an image away, and only if no other field contradicts it.
"""

import re
import unicodedata

from pydicom import uid
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import items, numbers, text, word
from cxr_node.dicom.equipment import MODEL_NAME, PRODUCT
from cxr_node.dicom.header import sop_uid
from cxr_node.dicom.limits import check_size
from cxr_node.dicom.sop_classes import IMAGE_CLASSES
from cxr_node.errors import Declined, NotForUs


def _vocabulary(terms: str) -> frozenset[str]:
    return frozenset(terms.split())


_OTHER_MODALITIES = _vocabulary(
    "BDUS BMD CT DOC ECG EPS ES GM HD IO IVOCT IVUS KO MG MR NM OCT OP OPT PR PT PX REG RTDOSE "
    "RTIMAGE RTPLAN RTSTRUCT SEG SM SR US XA XC"
)
_OTHER_PARTS = _vocabulary(
    "ABDOMEN ABDOMENPELVIS ACJOINT ANKLE ARM BLADDER BRAIN BREAST CALCANEUS CERVICAL CLAVICLE "
    "COCCYX COLON CSPINE CTSPINE ELBOW EXTREMITY FACE FEMUR FIBULA FINGER FOOT FOREARM HAND HEAD "
    "HEADNECK HIP HUMERUS JAW KIDNEY KNEE KUB LEG LSPINE LSSPINE LUMBAR MANDIBLE MAXILLA NECK "
    "NOSE ORBIT PATELLA PELVIS SACRUM SCAPULA SHOULDER SIJOINT SINUS SKULL SPINE SSPINE THIGH "
    "THUMB TIBIA TLSPINE TMJ TOE TSPINE WRIST ZYGOMA"
)
_ALSO_POSITIONS = _vocabulary("ARM FACE HEAD")  # "head raised"; "face" is French for frontal
_CHEST = re.compile(
    "CHEST|CXR|TH?ORAX|TORACE|TH?ORACOABD|^LUNG|PULMO|POUMON|BABYGRAM|BRUSTKORB|KLATK|AKCIGER|"
    "ГРУДН|ОГК|胸|흉부"
)
_FRONTAL = _vocabulary(
    "AP PA FACE FRONT FRONTAL FRONTALE FRENTE ANTEROPOSTERIOR POSTEROANTERIOR ANTERO POSTERO "
    "DECUBITUS"
)
_LATERAL = _vocabulary("LAT LATERAL LATERALE LLAT RLAT PROFIL SEITLICH")
_OBLIQUE = _vocabulary("OBL OBLIQUE LAO RAO LPO RPO LLO RLO")
_JOINED = re.compile(r"[&+/]|\b(AND|WITH|INCL\w*|UND|MIT|ET|AVEC|CON|EN|OCH|OG|E|Y)\b")
# Words of Image Type.
_NOT_RADIOGRAPHS = _vocabulary("LOCALIZER SCREEN DOSE")
_COMPUTED = _vocabulary("BONE SUBTRACTED SUBTRACTION TISSUE TOMOSYNTHESIS")
_ANIMALS = _vocabulary("CANINE CANIS CAT DOG EQUINE EQUUS FELINE FELIS HORSE MUS RATTUS SUS")


def select(dataset: Dataset) -> None:
    """Raise NotForUs or Declined unless this may be a frontal chest that can be scored."""
    if is_own_result(dataset):
        raise NotForUs(f"a result of {PRODUCT}")
    _check_kind(dataset)
    _check_anatomy(dataset)
    _check_view(dataset)
    if (
        sop_uid(dataset, "Class") == uid.DigitalXRayImageStorageForProcessing
        or "PROCESSING" in _words(dataset, "PresentationIntentType")
    ):  # fmt: skip
        raise Declined("unprocessed image (FOR PROCESSING)")
    if _words(dataset, "ImageType") & _COMPUTED:  # It looks like a chest, less some of it.
        raise Declined("subtraction or tomosynthesis image")
    if any(count > 1 for count in numbers(dataset, "NumberOfFrames")):
        raise Declined("multi-frame image")
    rows, columns = word(dataset, "Rows"), word(dataset, "Columns")
    if rows and columns:
        check_size(rows, columns, word(dataset, "SamplesPerPixel") or 1)


def is_own_result(dataset: Dataset) -> bool:
    """Go by the equipment, which survives a PACS giving the object new UIDs or a new syntax."""
    return any(
        text(item, "Manufacturer") == PRODUCT or text(item, "ManufacturerModelName") == MODEL_NAME
        for item in (dataset, *items(dataset, "ContributingEquipmentSequence"))
    )


def _check_kind(dataset: Dataset) -> None:
    # A reason repeats only words of our own, since any field may hold a patient's name.
    sop_class = sop_uid(dataset, "Class")
    if sop_class and sop_class not in IMAGE_CLASSES:
        name = uid.UID_dictionary.get(sop_class, ("an unknown SOP class",))[0]  # type: ignore[attr-defined]
        raise NotForUs(f"not a radiograph: {name}")
    if (modality := text(dataset, "Modality").upper()) in _OTHER_MODALITIES:
        raise NotForUs(f"not a radiograph: modality {modality}")
    if sop_class == uid.SecondaryCaptureImageStorage and not _names_chest(dataset):
        if _words(dataset, "ImageType") & _NOT_RADIOGRAPHS:
            raise NotForUs("not a radiograph: a screen capture or localiser")
        if text(dataset, "ConversionType") in ("SD", "DRW"):
            raise NotForUs("not a radiograph: a scanned document or drawing")
    if _words(dataset, "PatientSpeciesDescription") & _ANIMALS:
        raise NotForUs("not a human patient")


def _check_anatomy(dataset: Dataset) -> None:
    # The study's description may speak for a chest but not against it: a chest taken before an
    # operation is often filed under the hip.
    stated = _words(dataset, "BodyPartExamined") | _meanings(dataset, "AnatomicRegionSequence")
    parts = (stated or _words(dataset, "SeriesDescription") - _ALSO_POSITIONS) & _OTHER_PARTS
    if parts and not _names_chest(dataset, "StudyDescription"):
        raise NotForUs(f"not a chest: {min(parts).lower()}")


def _names_chest(dataset: Dataset, *also: str) -> bool:
    fields = ("BodyPartExamined", "SeriesDescription", "ProtocolName", *also)
    said = _words(dataset, *fields) | _meanings(dataset, "AnatomicRegionSequence")
    return any(map(_CHEST.search, said))


def _check_view(dataset: Dataset) -> None:
    stated = _words(dataset, "ViewPosition") | _meanings(dataset, "ViewCodeSequence")
    described = _words(dataset, "SeriesDescription")
    # "PA and lateral" names the examination, not this image, so it contradicts nothing.
    if stated & _FRONTAL or (described & _FRONTAL and not described & _LATERAL):
        return
    # Nor does "erect + lateral", or the same in words that are not known here.
    several = described & _FRONTAL or _JOINED.search(text(dataset, "SeriesDescription").upper())
    view = stated or (set() if several else described)
    if view & _OBLIQUE:
        raise NotForUs("oblique view")
    if view & _LATERAL or stated & {"LL", "RL"}:
        raise NotForUs("lateral view")


def _words(dataset: Dataset, *keywords: str) -> set[str]:
    said = " ".join(text(dataset, keyword) for keyword in keywords).upper()
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", said))
    joined = re.sub(r"\b([AP])[-./]([AP])\b", r"\1\2", unicodedata.normalize("NFC", unaccented))
    return set(re.findall(r"[^\W\d_]+", joined))


def _meanings(dataset: Dataset, keyword: str) -> set[str]:
    return {each for item in items(dataset, keyword) for each in _words(item, "CodeMeaning")}
