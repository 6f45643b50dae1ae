"""The tables of docs/conformance.md and docs/results.md, against what the node does."""

import re
from datetime import date
from types import SimpleNamespace

import pytest
from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import AE, evt

from cxr_node.backfill.query import Pacs
from cxr_node.delivery.cstore import StoreSender
from cxr_node.dicom import limits
from cxr_node.dicom.sop_classes import IMAGE_CLASSES, TRANSFER_SYNTAXES
from cxr_node.network.statuses import StoreStatus
from cxr_node.receiving.listener import listening
from cxr_node.results import ResultKind, build_result
from cxr_node.results.identity import inherited
from cxr_node.settings import Destination, Settings
from tests.results.objects import PICTURE, content_items, every_kind, not_analysed, parsed, received
from tests.support.pacs import associate
from tests.support.processes import ROOT, free_port
from tests.support.readings import FOUR, MODELS, reading


def table(heading, page="conformance", number=0):
    """The rows of a table under a heading, as lists of plain cells."""
    text = (ROOT / "docs" / f"{page}.md").read_text().split(f"# {heading}\n")[1]
    lines = re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE)[number].replace("`", "").splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def named(uids):
    return [[each.name, each] for each in uids]


@pytest.fixture(scope="module")
def heard():
    """What a PACS is proposed and asked by a courier with commitment, and by a backfill."""
    heard, ae = SimpleNamespace(proposals=[], requests=[]), AE("PACS")
    for _, sop_class, _ in table("Classes that are used"):
        ae.add_supported_context(sop_class)

    def proposed(event):
        heard.proposals += event.assoc.requestor.requested_contexts

    def asked(event, request):
        heard.requests.append((request, event.identifier))
        yield from [("127.0.0.1", pacs.port), 0] if request == "MOVE" else []

    pacs = Destination(port=free_port(), commitment=True)
    handlers = [
        (evt.EVT_REQUESTED, proposed),
        (evt.EVT_C_FIND, asked, ["FIND"]),
        (evt.EVT_C_MOVE, asked, ["MOVE"]),
    ]
    ae.start_server(pacs.endpoint, block=False, evt_handlers=handlers)
    try:
        sender, query = StoreSender(pacs, "CXR_TRIAGE"), Pacs(pacs, Settings().backfill)
        sender.connect()
        sender.close()
        query.studies_on(date(2025, 3, 14), "*CHEST*")
        query.chest_series(received())
        query.move("1.2", "1.2.3")
        query.hang_up()
    finally:
        ae.shutdown()
    return heard


def test_the_association_parameters(site):
    with listening(site.settings, site.store, lambda: None):
        association = associate(site.port)
        association.release()
    node, defaults = association.acceptor, Settings()
    assert [value for _, value in table("Associations")] == [
        node.implementation_class_uid,
        node.implementation_version_name,
        str(node.maximum_length),
        defaults.listener.ae_title,
        defaults.backfill.ae_title,
        str(defaults.listener.port),
        str(defaults.listener.max_associations),
        f"{defaults.listener.idle_seconds:g}",
    ]


def test_the_classes_and_syntaxes_received_and_their_order_of_preference(site):
    assert table("Classes that are analysed") == named(IMAGE_CLASSES)
    assert table("Transfer syntaxes that are decoded") == named(TRANSFER_SYNTAXES)
    offers = [TRANSFER_SYNTAXES[place:][::-1] for place in range(len(TRANSFER_SYNTAXES))]
    contexts = [(sop_class, list(offer)) for sop_class in IMAGE_CLASSES for offer in offers]
    with listening(site.settings, site.store, lambda: None):
        association = associate(site.port, contexts)
        association.release()
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [*TRANSFER_SYNTAXES] * len(IMAGE_CLASSES)


def test_the_statuses():
    for code, name, _ in table("Statuses that are returned"):
        assert StoreStatus(int(code, 16)).name == name.upper().replace(" ", "_")


def test_the_limits():
    assert [int(value.replace(",", "")) for _, value, _ in table("Limits")] == [
        limits.MAX_OBJECT_BYTES / 2**20,
        limits.MAX_PIXELS,
        limits.MIN_SIDE,
        limits.MAX_FRAGMENTS,
        limits.MAX_HEADER_ELEMENTS,
        limits.MAX_SEQUENCE_BYTES / 2**20,
    ]


def test_the_contexts_proposed(heard):
    sent, used = table("Classes that are sent"), table("Classes that are used")
    report_3d = build_result(ResultKind.SR, received(), PICTURE, reading(), sr_3d=True)
    assert sent == [
        [UID(each.sop_class_uid).name, each.sop_class_uid, each.kind]
        for each in (*every_kind(received()), report_3d)
    ]
    twice = [
        [*row[:2], f"{vr} VR Little Endian"] for row in sent for vr in ("Explicit", "Implicit")
    ]
    assert twice + used == [
        [*named([each.abstract_syntax])[0], ", ".join(ts.name for ts in each.transfer_syntax)]
        for each in heard.proposals
    ]


def test_the_query_keys(heard):
    rows = {}
    for request, identifier in heard.requests:
        keys = [each for each in identifier if each.keyword != "QueryRetrieveLevel"]
        lists = (", ".join(k.name for k in keys if k.is_empty == empty) for empty in (False, True))
        rows[request, identifier.QueryRetrieveLevel, *lists] = None
    assert table("Query keys") == [*map(list, rows)]


def test_the_attributes_taken_from_the_source():
    issuer = Dataset()
    issuer.UniversalEntityID = "1.2.3"
    source = received(
        SpecificCharacterSet="ISO_IR 100",
        PatientAge="061Y",
        StudyDescription="Chest",
        ReferringPhysicianName="Invented^Ian",
        InstitutionName="Northside",
        IssuerOfPatientIDQualifiersSequence=[issuer],
        IssuerOfAccessionNumberSequence=[issuer],
    )
    keywords = list(inherited(source))
    assert sorted(row[:2] for row in table("Attributes taken from the source")) == sorted(
        [source[keyword].name, str(source[keyword].tag)] for keyword in keywords
    )
    for result in map(parsed, every_kind(source)):
        assert [result[each].value for each in keywords] == [
            source[each].value for each in keywords
        ]


def test_the_series_that_a_radiologist_sees():
    source = received()
    found = [["pneumonia"], ["pneumonia", "covid19"], ["pneumonia", "effusion", "cardiomegaly"]]
    results = [
        every_kind(source, "none", findings=FOUR, scores=dict.fromkeys(keys, 0.95))[0]
        for keys in (*found, ["cardiomegaly"], [])
    ]
    rows = table("What a radiologist sees", "results")
    for (start, _), result in zip(rows, [*results, not_analysed(source)[0]], strict=True):
        assert parsed(result).SeriesDescription.startswith(start.removesuffix(" and the reason"))
    assert {row[0]: int(row[1]) for row in table("The objects", "results")} == {
        each.kind: parsed(each).SeriesNumber for each in every_kind(source)
    }


def report_items(finding="pneumonia", **changes):
    results = {each.kind: each for each in every_kind(received(), finding, **changes)}
    return list(content_items(parsed(results[ResultKind.SR])))


def value_of(code):
    return code.get("CodeValue") or code.LongCodeValue


def test_the_codes_of_the_findings():
    items = [
        *report_items("none", findings=FOUR, scores={"cardiomegaly": 1}),
        *report_items("pneumonia", findings=FOUR, scores={"effusion": 1}),
        *report_items("covid19", findings=FOUR),
        *report_items("covid19"),
    ]
    coded = (item for item in items if item.ValueType == "CODE")
    codes = [
        item.ConceptCodeSequence[0]
        for item in coded
        if item.ConceptNameCodeSequence[0].CodeMeaning == "Finding"
    ]
    assert {tuple(stated) for _, *stated in table("Measurement report", "results")} == {
        (value_of(code), code.CodingSchemeDesignator) for code in codes
    }


@pytest.mark.parametrize("child", [False, True])
def test_the_codes_of_the_scores(child):
    when = {
        "Always": [""],
        "COVID-19 was not looked for" if child else "COVID-19 was looked for": [""],
        "For each further finding": [] if child else ["EFFUSION", "CARDIOMEGALY"],
    }
    stated = {
        code.replace("MODEL", model.upper()).replace("KEY", key)
        for codes, _, present in table("Measurement report", "results", 1)
        for key in when.get(present, [])
        for code in codes.split(", ")
        for model in MODELS
    }
    numbers = (item for item in report_items(findings=FOUR, child=child) if item.ValueType == "NUM")
    assert stated == {value_of(item.ConceptNameCodeSequence[0]) for item in numbers}
