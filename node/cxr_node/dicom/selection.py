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


_MOST_ITEMS = 8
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
# A chest is often taken with one of these left selected, as the exposure is much the same.
_NEAR_THE_CHEST = _vocabulary("ABDOMEN CTSPINE SPINE TLSPINE TSPINE")
_ALSO_POSITIONS = _vocabulary("ARM FACE HEAD")  # "head raised"; "face" is French for frontal
_CHEST = re.compile(
    "CHEST|CXR|TH?ORAX|TORACE|TH?ORACOABD|^LUNG|PULMO|POUMON|BABYGRAM|BRUSTKORB|KLATK|AKCIGER|"
    "ГРУДН|ОГК|胸|흉부|^XCHES$"
)
# Chest radiography in CPT, LOINC and SNOMED CT, and the chest itself in SNOMED.
_CHEST_CODES = _vocabulary(
    "71010 71020 71045 71046 71047 71048 30745-4 36554-4 36643-5 399208008 51185008 816094009 "
    "T-D3000"
)
_PROCEDURE_TEXTS = (
    "StudyDescription",
    "RequestedProcedureDescription",
    "ScheduledProcedureStepDescription",
    "PerformedProcedureStepDescription",
    "PerformedProcedureTypeDescription",
    "AcquisitionDeviceProcessingDescription",
)
_PROCEDURE_CODES = (
    "ProcedureCodeSequence",
    "RequestedProcedureCodeSequence",
    "ScheduledProtocolCodeSequence",
    "PerformedProtocolCodeSequence",
)
_FRONTAL = _vocabulary(
    "AP PA FACE FRONT FRONTAL FRONTALE FRENTE ANTEROPOSTERIOR POSTEROANTERIOR ANTERO POSTERO"
)
# "Lateral decubitus" says how the patient lies. The view is frontal.
_DECUBITUS = re.compile("DE[CK]UB|^DEC$|^[LR]LD$|SEITENLAGE")
_LATERAL = _vocabulary("LAT LATERAL LATERALE LLAT RLAT PROFIL SEITLICH")
_OBLIQUE = _vocabulary("OBL OBLIQUE LAO RAO LPO RPO LLO RLO")
_JOINED = re.compile(r"[&+/]|\b(AND|WITH|INCL\w*|UND|MIT|ET|AVEC|CON|EN|OCH|OG|E|Y)\b")
# Words of Image Type.
_NOT_RADIOGRAPHS = _vocabulary("LOCALIZER SCREEN DOSE")
_COMPUTED = _vocabulary("BONE SUBTRACTED SUBTRACTION TISSUE TOMOSYNTHESIS")
# How a description names a second rendering of an exposure that is also sent plain.
_COMPANION = re.compile(
    r"\b(BONES?|RIBS?) ?(SUP(?!IN|ERI)|SUB|REMOV|ATTENUAT|FREE|LESS|ONLY|IMAGE)|SOFT ?TISSUE|"
    r"\bBSI\b|CLEAR ?READ|SOFT ?VIEW|COMPANION|KNOCHEN(UNTERDR|SUPPR)|SUPP?RESS?ION (OS|DES OS)|"
    r"\b(TUBES?|LINES?|PICC|CATH\w*|EDGE|PNEUMOTHORAX|PTX) (ENH|VISUALI|HIGHLIGHT)|"
    r"ENHANCED (TUBE|LINE|CATH)|骨減弱|骨抑制"
)
_TUBES = re.compile(r"\b(TUBES? (AND )?(LINE|PICC)|LINES? (AND )?TUBE)(?!.*(PLAC|POSITION|CHECK))")
_WITHOUT = re.compile(r"\b(NO|NON|WITHOUT|W O|WO|OFF|OHNE|SANS)\b")
_ANIMALS = _vocabulary("CANINE CANIS CAT DOG EQUINE EQUUS FELINE FELIS HORSE MUS RATTUS SUS")


def select(dataset: Dataset) -> str | None:
    """Raise NotForUs or Declined unless this may be a frontal chest that can be scored.

    Return the header's doubt, if it says that this is something else and could well be wrong.
    Such an image is analysed if its pixels show a frontal chest, and is otherwise not for us.
    """
    if is_own_result(dataset):
        raise NotForUs(f"a result of {PRODUCT}")
    _check_kind(dataset)
    doubts = _check_anatomy(dataset), _check_view(dataset)
    doubt = doubts[0] or doubts[1]
    try:
        _check_can_be_scored(dataset)
    except Declined:
        if doubt:
            raise NotForUs(doubt) from None
        raise
    return doubt


def _check_can_be_scored(dataset: Dataset) -> None:
    if (
        sop_uid(dataset, "Class") == uid.DigitalXRayImageStorageForProcessing
        or "PROCESSING" in _words(dataset, "PresentationIntentType")
    ):  # fmt: skip
        raise Declined("unprocessed image (FOR PROCESSING)")
    if _words(dataset, "ImageType") & _COMPUTED:  # It looks like a chest, less some of it.
        raise Declined("subtraction or tomosynthesis image")
    if _is_companion(dataset):
        raise Declined("companion image, with bones suppressed or lines enhanced")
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


def _is_companion(dataset: Dataset) -> bool:
    kind = _words(dataset, "ImageType")
    # An image's comment may be why it was asked for, unless the image is a secondary one.
    comments = ["ImageComments"] if "SECONDARY" in kind else []
    for keyword in ("SeriesDescription", "DerivationDescription", *comments):
        said = " ".join(_phrase(dataset, keyword))
        if keyword == "DerivationDescription":  # There it is a step of ordinary processing.
            said = said.replace("EDGE ENH", "")
        named, tubes = _COMPANION.search(said), _TUBES.search(said)
        if _WITHOUT.search(said) or not (named or tubes):
            continue
        if kind & {"DERIVED", "SECONDARY"}:
            return True
        # On an original, "PA + bone suppression" and "tube and line" name the examination.
        if named and (tubes or not _JOINED.search(text(dataset, keyword).upper())):
            return True
    return False


def _check_anatomy(dataset: Dataset) -> str | None:
    # The procedure may speak for a chest but not against it: a chest taken before an operation is
    # often filed under the hip.
    stated = _words(dataset, "BodyPartExamined") | _meanings(dataset, "AnatomicRegionSequence")
    parts = (stated or _words(dataset, "SeriesDescription") - _ALSO_POSITIONS) & _OTHER_PARTS
    if not parts or _names_chest(dataset) or any(map(_CHEST.search, _procedure(dataset))):
        return None
    reason = f"not a chest: {min(parts).lower()}"
    if parts <= _NEAR_THE_CHEST:
        return reason
    raise NotForUs(reason)


def _names_chest(dataset: Dataset) -> bool:
    fields = ("BodyPartExamined", "SeriesDescription", "ProtocolName")
    said = _words(dataset, *fields) | _meanings(dataset, "AnatomicRegionSequence")
    return any(map(_CHEST.search, said))


def _procedure(dataset: Dataset) -> set[str]:
    """Return the words for what was asked for and done."""
    said: set[str] = set()
    for each in (dataset, *items(dataset, "RequestAttributesSequence")[:_MOST_ITEMS]):
        said |= _words(each, *_PROCEDURE_TEXTS).union(
            *(_meanings(each, k) for k in _PROCEDURE_CODES)
        )
    return said


def _check_view(dataset: Dataset) -> str | None:
    stated = _words(dataset, "ViewPosition") | _meanings(dataset, "ViewCodeSequence")
    described = _words(dataset, "SeriesDescription")
    # "PA and lateral" names the examination, not this image, so it contradicts nothing.
    if stated & _FRONTAL or (described & _FRONTAL and not described & _LATERAL):
        return None
    # Nor does "erect + lateral", or the same in words that are not known here.
    several = described & _FRONTAL or _JOINED.search(text(dataset, "SeriesDescription").upper())
    view = stated or (set() if several else described)
    if not (view & (_OBLIQUE | _LATERAL) or stated & {"LL", "RL"}):
        return None
    reason = "oblique view" if view & _OBLIQUE else "lateral view"
    examination = _words(dataset, "ProtocolName") | _procedure(dataset)
    if any(map(_DECUBITUS.search, stated | described | examination)):
        return None
    if examination & _FRONTAL and not examination & (_LATERAL | _OBLIQUE):
        return reason
    raise NotForUs(reason)


def _phrase(dataset: Dataset, *keywords: str) -> list[str]:
    said = " ".join(text(dataset, keyword) for keyword in keywords).upper()
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", said))
    joined = re.sub(r"\b([AP])[-./]([AP])\b", r"\1\2", unicodedata.normalize("NFC", unaccented))
    return re.findall(r"[^\W\d_]+", joined)


def _words(dataset: Dataset, *keywords: str) -> set[str]:
    return set(_phrase(dataset, *keywords))


def _meanings(dataset: Dataset, keyword: str) -> set[str]:
    said: set[str] = set()
    for item in items(dataset, keyword)[:_MOST_ITEMS]:
        said |= _words(item, "CodeMeaning")
        code = text(item, "CodeValue").upper()
        if code in _CHEST_CODES or _CHEST.search(code):
            said.add("CHEST")
    return said
