import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_models.classes import class_of
from cxr_models.findings import Finding, Presence, Threshold
from cxr_models.label_files import LabelError, read_examples, read_labels
from cxr_models.label_files.words import parse_age_group, parse_label
from cxr_models.preprocessing import Box
from cxr_models.version import format1

EFFUSION = Finding(
    key="effusion", title="Pleural effusion", snomed="60046008", threshold=Threshold.at(0.5)
)
FINDINGS = (*format1.findings(0.5, 0.5), EFFUSION)
PLAIN = "path,label,patient\na.png,normal,P1\nsub/é.png,covid19,P2\n"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.fixture
def read(tmp_path):
    touch(tmp_path, "a.png", "b.png", "sub/é.png")

    def read(content, split=None):
        table = tmp_path / "table.csv"
        table.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples(table, FINDINGS, split)

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", ";").replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",,\n,,,,\n\n"),
        PLAIN.replace("sub/", "sub\\"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Chest audit, March\n\n" + PLAIN,
        PLAIN + PLAIN,
        '"MRN";"Notes";"Finding";"File Name"\nP1;"a;\nb";No Finding;a.png\nP2;;COVID-19;sub/é.png',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, tmp_path, content):
    assert [(e.path, class_of(e.labels), e.patient) for e in read(content)] == [
        (tmp_path / "a.png", "normal", "P1"),
        (tmp_path / "sub/é.png", "covid19", "P2"),
    ]


@pytest.mark.parametrize(
    ("header", "cells", "labels"),
    [
        ("label", "normal", {"pneumonia": False, "covid19": False}),
        ("Pleural Effusion", "Yes", {"effusion": True}),
        ("COVID-19", "1.0", {"pneumonia": True, "covid19": True}),
        ("pneumonia,effusion", "absent,-1", {"pneumonia": False, "covid19": False}),
        ("pneumonia,covid19,effusion", "TRUE,uncertain,N/A", {"pneumonia": True}),
        ("label,label_pneumonia,label_covid19", "pneumonia,present,", {"pneumonia": True}),
        ("label,pneumonia,covid19", "pneumonia,,", {"pneumonia": True, "covid19": False}),
        ("label,covid19", "pneumonia,?", {"pneumonia": True}),
        ("diagnosis,effusion", "covid,0", {"pneumonia": True, "covid19": True, "effusion": False}),
        ("finding,pneumonia,covid19", "covid19,,0", {"covid19": False}),
    ],
)
def test_columns_give_labels_by_finding(read, header, cells, labels):
    [example] = read(f"path,{header}\na.png,{cells}\nunlabelled.png")
    assert example.labels == labels


def test_boxes_are_kept_for_known_findings_that_are_not_absent(read):
    boxes = "Pleural effusion 0.1 0.5 0.25 .5; pneumonia 0 0 1 1;rib 0 0 1 1;"
    [example] = read(f"path,pneumonia,effusion,boxes,split\na.png,0,1,{boxes},External", "external")
    assert example.boxes == (("effusion", Box(0.1, 0.5, 0.25, 0.5)),)


def test_a_partly_labelled_export_gives_the_labels_that_it_has():
    export = b"accession,finding,label,effusion\n1,none,,\n,none,,\n2,none,covid19,\n2,none,,maybe"
    assert read_labels(export, FINDINGS) == {
        "2": {"pneumonia": "present", "covid19": "present", "effusion": "uncertain"}
    }


def test_optional_columns_are_read_under_their_usual_names(read):
    [example] = read(
        "Image Index,Finding Labels,Patient ID,Patient Age,Gender,View Position,Device,Set\n"
        "a.png,Pneumonia,007,004Y,female,ap supine,Room 2,Validation\n"
    )
    assert (example.patient, example.age_group, example.sex) == ("007", "child", "F")
    assert (example.view, example.source, example.split) == ("AP", "Room 2", "val")


@pytest.mark.parametrize(
    "content", ["path,label\na.png,normal", "path,label,patient,age\na.png,normal,N/A,unknown"]
)
def test_what_the_table_does_not_say_stays_empty(read, content):
    [example] = read(content)
    assert (example.patient, example.age_group, example.source) == ("", "", "")


def test_a_legacy_encoding_is_harmless_in_a_column_that_is_not_used(read):
    assert len(read("path,label,notes\na.png,normal,vérifié".encode("cp1252"))) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header row must have a column named 'path'"),
        ("path;result\na.png;normal", "must have a column named 'label'"),
        ("path,label\n", "no labelled images"),
        ("path,class,finding\na.png,normal,covid", "'class' and 'finding' could both be"),
        ("path,label\n\na.png,not covid", "row 3: the label 'not covid' could mean"),
        ("path,label\na.png,", "no labelled images"),
        ("path,label,pneumonia\na.png,normal,1", "row 2: pneumonia is present, which contradicts"),
        ("path,pneumonia,covid19\na.png,0,1", "row 2: covid19 is present, so pneumonia cannot"),
        ("path,effusion,Effusion\na.png,0,1", "could both be the effusion"),
        *(
            (f"path,effusion\na.png,{value}", "row 2: the value .* for effusion")
            for value in ("0.1", "2", "10", "yes?", "-", "+", "none")
        ),
        ("path,effusion,boxes\na.png,1,effusion 0.1 0.2", "row 2: the box .* is not written"),
        ("path,effusion,boxes\na.png,1,effusion 10 20 30 40", "row 2: the box .* fractions"),
        ("path,label\n,normal", "row 2: the path is empty"),
        ("path,label\nc.png,normal", "row 2: there is no file"),
        (f"path,label\n{'c' * 5000},normal", "row 2: there is no file"),
        ("path,label\na.png,pneumonia,covid", "row 2: it has more cells"),
        ('path,label\na.png,"normal\nb.png,normal', "row 2: a quotation mark"),
        (
            "path,label\na.png,normal\nsub/../a.png,covid",
            "row 3: .* row 2, and they differ in labels",
        ),
        ("path,label,sex\na.png,normal,1", "row 2: the sex '1'"),
        ("path,label,age\na.png,normal,1961", "row 2: the age '1961' is not possible"),
        ("path;label;mrn\na.png;normal;1,23457E+11", "row 2: a spreadsheet has rounded"),
        ("path,label,mrn,split\na.png,normal,7,train\nb.png,normal,7,test", "row 3: this patient"),
        (PLAIN.encode("cp1252"), "row 3: the path is not UTF-8"),
        (b"PK\x03\x04", "save the sheet as CSV"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_a_fault_is_named_with_its_row(read, content, message):
    with pytest.raises(LabelError, match=message):
        read(content)


def test_many_faults_are_reported_together_and_briefly(read):
    with pytest.raises(LabelError, match=r"(?s)row 2:.*row 11:.*and 15 more$"):
        read("path,label\n" + "a.png,maybe\n" * 25)


def test_a_split_is_chosen_and_needs_only_its_own_files(read):
    content = "path,label,split\na.png,normal,val\ngone.png,normal,train\n"
    assert [e.path.name for e in read(content, "Validation")] == ["a.png"]
    with pytest.raises(LabelError, match="its splits are train, val"):
        read(content, "test")


def test_a_missing_table_is_a_label_error(tmp_path):
    with pytest.raises(LabelError, match="No such file"):
        read_examples(tmp_path / "absent.csv", FINDINGS)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (" No_findings ", "normal"),
        ("Viral Pneumonia", "pneumonia"),
        ("non-COVID pneumonia", "pneumonia"),
        ("COVID\u201119", "covid19"),
        ("Pneumonia/Viral/COVID-19", "covid19"),
    ],
)
def test_usual_spellings_name_their_class(text, label):
    assert parse_label(text) == label


@pytest.mark.parametrize(
    "text",
    ["non-COVID", "negative", "1", "covid?", "COVID-", "pneumonia (-)", "not normal", "effusion"],
)
def test_a_doubtful_label_is_never_guessed(text):
    with pytest.raises(LabelError):
        parse_label(text)


@pytest.mark.parametrize(
    ("group", "ages"),
    [
        ("adult", ["18", "45,5", "045Y", "61 years", ">89", "90+", "40-49", "Adult"]),
        ("child", ["0", "17.9", "030M", "20 days", "<18", "0-9", "Paediatric"]),
        ("", ["", "NaN", "10-19", "<50", "<=18"]),
    ],
)
def test_ages_fall_in_their_group(group, ages):
    assert [parse_age_group(age) for age in ages] == [group] * len(ages)


def test_class_folders_are_read_under_their_splits_without_clutter(tmp_path):
    touch(
        tmp_path, "train/NORMAL/1.2.840.5", "train/COVID-19/images/b.JPG", "Valid/Pneumonia/c.dcm"
    )
    touch(tmp_path, "README.md", "train/NORMAL/Thumbs.db", "train/NORMAL/._a.png")
    touch(tmp_path, "train/COVID-19/masks/b.JPG")
    (tmp_path / "train/NORMAL/loop").symlink_to(tmp_path / "train/NORMAL")
    assert {
        (e.path.name, class_of(e.labels), e.split, e.patient)
        for e in read_examples(tmp_path, FINDINGS)
    } == {
        ("1.2.840.5", "normal", "train", ""),
        ("b.JPG", "covid19", "train", ""),
        ("c.dcm", "pneumonia", "val", ""),
    }


@pytest.mark.parametrize(
    ("stray", "message"),
    [("non-covid/b.png", "'non-covid' could mean"), ("b.png", "'b.png': it is not inside")],
)
def test_an_image_outside_a_class_folder_is_refused(tmp_path, stray, message):
    touch(tmp_path, "normal/a.png", stray)
    with pytest.raises(LabelError, match=message):
        read_examples(tmp_path, FINDINGS)


def test_a_folder_with_a_label_table_is_read_from_the_table(tmp_path):
    touch(tmp_path, "images/a.png")
    (tmp_path / "labels.csv").write_text("path,label\nimages/a.png,covid")
    assert [class_of(e.labels) for e in read_examples(tmp_path, FINDINGS)] == ["covid19"]


def test_an_accession_number_with_two_labels_is_refused():
    with pytest.raises(
        LabelError, match=r"row 3: .* pneumonia is present here and absent in row 2"
    ):
        read_labels(b"Accession No.;Diagnosis\n01;normal\n01;covid", FINDINGS)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    labels=st.dictionaries(
        st.from_regex(r'A[0-9,;"| ]{0,6}[0-9]', fullmatch=True),
        st.sampled_from(["normal", "pneumonia", "covid19"]),
    ),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_labels_by_accession_survive_any_dialect(labels, delimiter, quoting, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([("Accession Number", "Label"), *labels.items()])
    read = read_labels(text.getvalue().encode(encoding), FINDINGS)
    assert {
        accession: class_of({key: each is Presence.PRESENT for key, each in study.items()})
        for accession, study in read.items()
    } == labels
