"""The reader of radiology reports. Every sentence here is made up."""

import json
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from cxr_cli.main import app
from cxr_models.findings import Finding, Presence, Threshold, with_implied
from cxr_models.reports import (
    MAX_CHARACTERS,
    InvalidTerms,
    ReportReader,
    UnknownLanguage,
    UnreadableReport,
)

READER = ReportReader()
SIGNS = {Presence.PRESENT: "+", Presence.ABSENT: "-", Presence.UNCERTAIN: "?"}
SEEDED = settings(max_examples=100, derandomize=True, deadline=None)
GERMAN = """
language = "de"
[headings]
findings = ["Befund"]
skipped = ["Fragestellung"]
[cues]
absent_before = ["kein|keine"]
uncertain_before = ["Verdacht auf"]
[words]
common = ["rechts|links"]
[findings.effusion]
names = ["Erguss|Ergüsse"]
[findings.pneumothorax]
names = ["Pneumothorax"]
[findings.pneumonia]
names = ["Pneumonie"]
"""


def said(text, reader=READER):
    return {SIGNS[label.presence] + key for key, label in reader.read(text).items()}


def cases(table):
    """Lines of `text => labels`, in which a pilcrow is a line break."""
    rows = [line.strip().split(" =>") for line in table.strip().splitlines()]
    return pytest.mark.parametrize(
        ("text", "labels"), [(text.replace("¶", "\n"), set(want.split())) for text, want in rows]
    )


@cases("""
    A moderate effusion layers on the left. => +effusion
    We see no pneumothorax, effusion or lobar collapse. => -pneumothorax -effusion -atelectasis
    No mass, suspicious density, effusion, or pneumothorax. => -nodule_mass -effusion -pneumothorax
    No mass, new effusion, or pneumothorax. => -nodule_mass -effusion -pneumothorax
    No pneumothorax, tiny left effusion. => -pneumothorax +effusion
    No pneumothorax small effusion on the left => -pneumothorax +effusion
    No pneumothorax and the effusion is smaller. => -pneumothorax +effusion
    No pneumothorax is seen and the heart is enlarged. => -pneumothorax +cardiomegaly
    No unequivocal pneumothorax. => -pneumothorax
    No pneumothorax, unchanged cardiomegaly. => -pneumothorax +cardiomegaly
    No earlier films - large right pneumothorax. => +pneumothorax
    The drain is not kinked and the effusion is again seen. => +effusion
    If there is concern for a nodule, obtain a CT. =>
    The heart is hidden by a very large effusion. => +effusion
    No effusion, heart enlarged. => -effusion +cardiomegaly
    No effusion, but a nodule lies at the apex. => -effusion +nodule_mass
    No effusion, possible nodule. => -effusion ?nodule_mass
    No right effusion. The left effusion is small. => +effusion
    Nothing has changed: no opacity to suggest pneumonia. => -pneumonia -covid19
    Effusion and pneumothorax are not seen. => -effusion -pneumothorax
    The pneumothorax has completely resolved. => -pneumothorax
    Apical pneumothorax, now resolved. => -pneumothorax
    Cardiomegaly with resolved effusion. => +cardiomegaly -effusion
    There is a nodule and the effusion has resolved. => +nodule_mass -effusion
    The effusion has resolved on the left but persists on the right. => +effusion
    The effusion has nearly resolved. => +effusion
    The pneumonia has not resolved. => +pneumonia
    Near complete resolution of the effusion. => +effusion
    No significant interval change in the effusion or the mass. => +effusion +nodule_mass
    No change in the effusion and no pneumothorax. => +effusion -pneumothorax
    A nodule that was not seen on the prior film. => +nodule_mass
    Pneumonia is ruled out. => -pneumonia -covid19
    Pneumonia cannot be entirely excluded. => ?pneumonia
    Pneumonia is not excluded. => ?pneumonia
    We can't rule out a tiny pneumothorax. => ?pneumothorax
    Shadowing without volume loss may represent pneumonia. => ?pneumonia
    Shadowing without effusion is concerning for pneumonia. => -effusion ?pneumonia
    Atelectasis vs. pneumonia at the left base. => ?atelectasis ?pneumonia
    Effusion, likely due to heart failure. => +effusion
    ?pneumonia at the right base => ?pneumonia
    Dense consolidation in the lingula. => +pneumonia
    Dense consolidation with a possible effusion. => +pneumonia ?effusion
    Consolidation in the lingula, possibly pneumonia. => ?pneumonia
    The shadow may represent consolidation. => ?pneumonia
    Possible lingular infiltrate. => ?pneumonia
    The shadow may represent an infiltrate. Lungs look clear. => -atelectasis -nodule_mass
    Kindly rule out pneumonia. =>
    History of pneumothorax. Small effusion today. => +effusion
    CT is advised to exclude a mass. =>
    Scarring from previous pneumonia. =>
    A large pericardial effusion and a breast mass. =>
    The heart is again moderately enlarged. => +cardiomegaly
    Enlargement of the cardiac silhouette persists. => +cardiomegaly
    The heart does not look enlarged. => -cardiomegaly
    Heart and mediastinum look normal. => -cardiomegaly
    The heart is stable and the hila are enlarged. =>
    Heart size is normal, with enlarged hila. => -cardiomegaly
    The heart looks borderline today. => ?cardiomegaly
    A left hydropneumothorax. => +effusion +pneumothorax
    Appearances are typical of COVID-19. => +covid19 +pneumonia
    Appearances are suspicious for COVID-19 pneumonia. => ?covid19 ?pneumonia
    Lobar pneumonia, not typical of COVID-19. => +pneumonia -covid19
    No acute intrathoracic process. Trace effusion. => +effusion -pneumonia -covid19 -pneumothorax
    A basal shadow. The lungs are otherwise quite clear. =>
""")
def test_a_sentence_is_read_as_a_radiologist_means_it(text, labels):
    assert said(text) == said(text.upper()) == said(text.lower()) == labels


@cases("""
    INDICATION: Pneumonia.¶COMPARISON: Effusion in May.¶FINDINGS: A mass. => +nodule_mass
    Clinical history: fever. Known pneumonia. Findings: Small effusion. => +effusion
    HISTORY¶Pneumonia¶¶Known mass¶¶FINDINGS¶Small effusion => +effusion
    Indication: pneumonia¶Small effusion. => +effusion
    History: cough and¶pneumonia.¶¶Small effusion.¶¶Impression: A mass. => +effusion +nodule_mass
    Findings: Comparison: None. Small effusion.¶Impression: As above. => +effusion
    Impression: Small effusion.¶Recommendation: CT for the mass. => +effusion
    No pneumothorax¶Cardiomegaly => -pneumothorax +cardiomegaly
    NO FRACTURE¶CARDIOMEGALY => +cardiomegaly
    IMPRESSION:¶1. NO FRACTURE¶2. CARDIOMEGALY. => +cardiomegaly
    There is no sign of¶Pneumocystis pneumonia. => -pneumonia -covid19
    No fracture.Small effusion of 1.5 cm. => +effusion
    Pneumothorax: No¶Effusion: small¶Heart: enlarged => -pneumothorax +effusion +cardiomegaly
    Pneumothorax: no visible pneumothorax.¶Effusion: => -pneumothorax
    Pneumothorax? No. Effusion: none. => -pneumothorax -effusion
    Findings: No apical pneumothorax.¶ADDENDUM 3 May¶There is a tiny pneumothorax. => +pneumothorax
    Findings: A nodule.¶Addendum: A skin fold.¶Impression: No nodule. => -nodule_mass
    *** ADDENDUM ***¶No nodule after all.¶¶Findings: A nodule. => -nodule_mass
    Findings: Small effusion.¶Addendum: Told the ward. => +effusion
    Pneumothorax - none¶Heart - normal => -pneumothorax -cardiomegaly
    No acute fracture is seen in this study.¶Kein Pneumothorax. =>
    Indication: pneumonia. Small effusion. => +effusion
    Pneumothorax. => +pneumothorax
    Jan Novak, Quayside Infirmary, Ward Nine, Leeds¶Impression: Cardiomegaly. => +cardiomegaly
""")
def test_layout_decides_what_is_read(text, labels):
    assert said(text) == said(text.replace("\n", "\r\n")) == labels


def test_a_label_holds_only_the_sentence_that_decided_it():
    labels = READER.read("History: Mr Doe.\nFindings: No left effusion. The right\neffusion grew.")
    assert labels["effusion"].sentence == "The right effusion grew."


STATEMENTS = {
    "There is no sign of a focal mass, pneumothorax or other such abnormality.": {
        "-nodule_mass",
        "-pneumothorax",
    },
    "The effusion that was seen last week on the left has now resolved.": {"-effusion"},
    "The heart, as before, is enlarged.": {"+cardiomegaly"},
    "An early pneumonia in the lingula cannot be excluded.": {"?pneumonia"},
    "No change in the atelectasis at both bases.": {"+atelectasis"},
}


@SEEDED
@given(
    st.lists(st.sampled_from(list(STATEMENTS)), min_size=1, unique=True),
    st.integers(20, 90),
    st.sampled_from([str, str.upper, str.lower]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_order_wrapping_and_case_change_nothing(chosen, width, case, newline):
    text = case(newline.join(textwrap.wrap("Findings: " + " ".join(chosen), width)))
    assert said(text) == set().union(*(STATEMENTS[each] for each in chosen))


PIECES = "no|possible|COVID-19|pneumonia|heart|enlarged|resolved|or|,|.|:|?|\n|Addendum|History:"


@SEEDED
@given(st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=3)).map(" ".join))
def test_any_text_is_refused_or_gives_labels_that_agree_with_each_other(text):
    try:
        labels = {key: label.presence for key, label in READER.read(text).items()}
    except UnreadableReport:
        return
    kind = Finding(
        key="covid19", parent="pneumonia", title="K", snomed="123456", threshold=Threshold.at(0.5)
    )
    assert with_implied(labels, [kind]) == labels


@pytest.mark.parametrize(
    "text",
    [
        "Kein Pneumothorax.",
        "Pneumothorax nicht nachweisbar.",
        "Absence de pneumothorax. Silhouette cardiaque normale.",
        "No se observa derrame pleural. Corazón normal.",
        "FINDINGS: Sem sinais de pneumonia.",
        "Er is geen pneumothorax. Het hart is normaal van grootte.",
        "Пневмоторакса нет.",
    ],
)
def test_a_language_with_no_terms_gives_no_labels(text):
    with pytest.raises(UnknownLanguage):
        READER.read(text)


def test_a_site_adds_a_language_and_a_finding(tmp_path):
    (german := tmp_path / "de.toml").write_text(GERMAN, "utf-8-sig")
    (own := tmp_path / "own.toml").write_text('language="en"\nfindings.edema.names=["edema"]')
    reader = ReportReader([german, own])
    text = "Fragestellung: Pneumonie?\nBefund: Kein Pneumothorax. Verdacht auf ERGÜSSE."
    assert said(text, reader) == {"-pneumothorax", "?effusion"}
    assert said("No edema, but a small effusion.", reader) == {"-edema", "+effusion"}
    with pytest.raises(UnreadableReport, match="encoding"):
        reader.read("Befund: Keine Erg\ufffdsse.")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("language = ", "not TOML"),
        ("", "'language': it is missing"),
        ('language = "xx"', "needs cues.absent_before"),
        ('language = "en"\ncues.absent = []', "'cues.absent': there is no such setting"),
        ('language = "en"\ncues.stops = "but"', "write a list"),
        ('language = "en"\ncues.stops = ["(a+)+"]', "looks like a pattern"),
        ('language = "en"\ncues.stops = ["a|"]', "from 1 to 8 words"),
        (f'language = "en"\ncues.stops = ["{"a|b|c " * 8}"]', "more than 500 spellings"),
        ('language = "en"\nfindings.Rib.names = ["rib"]', "small letters"),
        ('language = "en"\nfindings.rib.parent = "rib"', "comes earlier"),
        ('language = "en"\n[[groups]]\nfindings = ["rib"]', "not a finding"),
    ],
)
def test_bad_terms_get_one_line(tmp_path, terms, message):
    (file := tmp_path / "bad.toml").write_text(terms)
    with pytest.raises(InvalidTerms, match=message) as caught:
        ReportReader([file])
    assert str(caught.value).startswith(str(file))
    assert "\n" not in str(caught.value)


def test_the_command_reads_every_file_whatever_the_others_hold(tmp_path):
    report = "Perhaps pneumonia. A shallow effusion. No apical pneumothorax."
    files = {
        "a": b"\x89PNG\0\0\1\2 data",
        "b": report.encode("utf-8-sig"),
        "c": report.encode("utf-16"),
        "d": f"{report} Tilted 5°.".encode("cp1252"),
        "e": b"x" * (MAX_CHARACTERS + 1),
        "f": b"",
        "g": b"Kein Pneumothorax.",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    paths = [str(tmp_path), str(tmp_path / "missing")]
    result = CliRunner().invoke(app, ["labels", "read", "--json", *paths])
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    labels = {"pneumonia": "uncertain", "effusion": "present", "pneumothorax": "absent"}
    assert [line["labels"] for line in lines] == [{}, labels, labels, labels, {}, {}, {}, {}]
    statuses = [line.get("status") for line in lines]
    assert statuses == ["failed", None, None, None, "failed", "failed", "declined", "failed"]
    assert "200,000 characters" in lines[4]["reason"]
    assert result.exit_code == 1


def test_the_table_passes_no_control_codes_to_the_terminal(tmp_path):
    (file := tmp_path / "a.txt").write_text("Small \x9b2J effusion.")
    result = CliRunner().invoke(app, ["labels", "read", str(file)])
    assert result.stdout.splitlines()[1] == "  effusion      present    Small ?2J effusion."
    assert result.exit_code == 0
