"""A fault in a site's own network gets one line, or fails one image."""

import json

import pytest
from onnx import parser

from cxr_models.version import ModelVersion
from cxr_models.version.own_model import with_own_model
from cxr_node.receiving.listener import listening
from cxr_node.status import Status
from cxr_node.store import policies
from cxr_node.store.leases import Leases
from cxr_node.store.tables import Job, Result
from cxr_worker.analysis.analyst import Analyst
from cxr_worker.inference.readers import Readers
from cxr_worker.versions.registry import Registry, thresholds_for
from tests.pixels.pictures import picture_of
from tests.support.cases import switch_off
from tests.support.node import cli
from tests.support.own_model import TOML, own_graph, write_own_model
from tests.support.pacs import send
from tests.support.radiographs import chest_pixels, radiograph, sample_path

NO_HEAT = TOML.replace('heat = "maps"\n', "")
CHEST = sample_path("RG1_UNCR.dcm")


def nan_below(brightness):
    return parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 3, 32, 32] x) => (float[n, 3] y) <float least = {{{brightness}}}> {{
            pooled = GlobalAveragePool(x)
            mean = Flatten(pooled)
            excess = Sub(mean, least)
            y = Sqrt(excess)
        }}""")


@pytest.mark.parametrize(
    ("model", "toml", "said"),
    [
        (own_graph(("N", 1, 32, 32)), TOML, "[1, 3, 32, 32]"),
        (own_graph(), TOML.replace("acme.onnx", "absent.onnx"), "absent.onnx"),
        (nan_below(9.0), NO_HEAT, "NaN"),
    ],
    ids=["shape", "missing", "nan"],
)
def test_a_faulty_network_gets_one_line_and_is_not_registered(site, model, toml, said):
    run = site.cli("models", "add", write_own_model(site.folder / "own", model, toml))
    (line,) = run.stderr.splitlines()
    assert (run.returncode, said in line) == (1, True), line
    assert Registry(site.settings, site.store).ids() == [ModelVersion.shipped().id]


def test_analyse_takes_several_networks(tmp_path):
    other = TOML.replace('"acme"', '"ensemble"').partition("[[")[0]
    other += '[[findings]]\nkey="hernia"\ntitle="Hernia"\nsnomed="39839004"\nindex=0\nthreshold=0.5'
    first, second = write_own_model(tmp_path / "a"), write_own_model(tmp_path / "b", toml=other)
    run = cli("analyse", "--json", "--with", first, "--with", second, CHEST)
    assert [*json.loads(run.stdout)["findings"]][-3:] == ["pneumothorax", "fracture", "hernia"]


def test_nan_on_a_later_image_fails_that_image_at_its_first_attempt(site):
    registry = Registry(site.settings, site.store)
    registry.initialise()
    dark = radiograph(((chest_pixels() / 4095) ** 3 * 4095).astype("u2"))
    least = (picture_of(dark).mean() / 255 - 0.5) / 0.25 + 0.05
    description = write_own_model(site.folder / "own", nan_below(least), NO_HEAT)
    version = with_own_model(registry.active(), description, site.folder / "version")
    registry.add(version, "someone")
    with site.store.db.write() as session:
        policies.change(session, "someone", "changed", "a test", model_version=version.id)
    site.configure(worker={"lease_seconds": 600})
    leases, readers = Leases(site.store.db, site.settings.worker), Readers(site.settings, registry)
    analyst = Analyst(site.settings, site.store, leases, readers, lambda: None)
    with listening(site.settings, site.store, lambda: None):
        send(site.port, dark, radiograph())
    assert [analyst.analyse_next() for _ in range(3)] == [True, True, False]

    failed, analysed = site.rows()
    assert (failed.status, analysed.status, site.rows(Job)) == (Status.FAILED, Status.ANALYSED, [])
    assert failed.reason == "acme gave an output that is NaN or infinite"
    assert [each.kind for each in site.rows(Result, Result.case_id == failed.id)] == ["sr"]


def test_promotion_would_not_switch_a_finding_back_on(stored_site):
    shipped = ModelVersion.shipped()
    *others, last = shipped.manifest.findings
    switch_off(stored_site.store, last.key)
    with stored_site.store.db.read() as session:
        thresholds = thresholds_for(shipped, policies.current(session).thresholds)
    assert not thresholds.pop(last.key).enabled
    assert thresholds == {each.key: each.threshold for each in others}
