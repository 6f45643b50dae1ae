import os

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from cxr_models.findings import Threshold
from cxr_models.reader import Reader
from cxr_models.runtime import OnnxRuntimeGraph, open_graph
from cxr_models.version import InvalidVersion, ModelVersion
from cxr_models.version import own_graph as graph_checks
from cxr_models.version.own_model import with_own_model
from tests.support.own_model import TOML, expected_scores, own_graph, write_own_model
from tests.support.radiographs import chest_pixels


@pytest.fixture(scope="module")
def shipped():
    return ModelVersion.shipped()


@pytest.fixture
def add(tmp_path, shipped):
    def add(model=None, toml=TOML, to=shipped, **options):
        file = write_own_model(tmp_path / "site", model, toml)
        return with_own_model(to, file, tmp_path / f"after-{to.id}", **options)

    return add


def findings_of(version):
    return {finding.key: finding for finding in version.manifest.findings}


def test_its_findings_join_the_shipped_ones_and_leave_them_as_they_were(add, shipped):
    chest = (chest_pixels() >> 4).astype(np.uint8)
    version = add(own_graph(bias=(0, 3)), TOML.replace("index = 1", "index = 1\nurgency = 9"))
    before, after = Reader(shipped).read(chest), Reader(version).read(chest)
    assert after.scores == pytest.approx(before.scores | expected_scores(chest, (0, 3)), abs=1e-4)
    assert after.finding == after.heat.finding == "pneumothorax"
    assert (version.manifest.parent, ModelVersion.open(version.folder)) == (shipped.id, version)
    assert version.manifest.seen_patients == shipped.manifest.seen_patients


def test_the_sites_thresholds_are_kept_except_for_what_the_file_states(add):
    set_here = Threshold(flag=0.123, high=0.9, enabled=False)
    toml = TOML + "high = 0.6\nadults_only = true"
    findings = findings_of(add(toml=toml, thresholds={"pneumonia": set_here, "fracture": set_here}))
    assert findings["pneumonia"].threshold == set_here
    assert findings["fracture"].threshold == Threshold(flag=0.5, high=0.6)
    assert (findings["fracture"].urgency, findings["fracture"].adults_only) == (0, True)


def test_a_finding_is_taken_over_and_a_network_left_with_none_is_dropped(add, shipped):
    first = add(toml=TOML.replace('"pneumothorax"', '"pneumonia"'))
    manifest = first.manifest
    assert [n for n, each in manifest.networks.items() if "pneumonia" in each.outputs] == ["acme"]
    assert "pneumonia" not in manifest.calibration | manifest.expected_scores
    assert findings_of(first)["pneumonia"].urgency == findings_of(shipped)["pneumonia"].urgency
    with pytest.raises(InvalidVersion, match="must go on scoring pneumonia"):
        add(to=first)

    second = add(
        toml=TOML.replace('"pneumothorax"', '"pneumonia"').replace(
            'name = "acme"', 'name = "other"'
        ),
        to=first,
    )
    assert "acme" not in second.manifest.networks
    assert not second.graph("acme").exists()


def test_the_same_name_again_replaces_the_network(add):
    first = add()
    second = add(own_graph(bias=(1, 1)), TOML.rpartition("[[findings]]")[0], to=first)
    assert findings_of(first).keys() - findings_of(second).keys() == {"fracture"}
    assert second.manifest.files["acme.onnx"] != first.manifest.files["acme.onnx"]


def test_what_is_unambiguous_is_accepted(add):
    toml = "\ufeff" + TOML.replace('"33737001"', "33737001").replace("\n", "\r\n")
    toml = toml.replace("Rib fracture", "Fracture de côte \u2013 aiguë")
    version = add(toml=toml.replace("mean = 0.5", "mean = [0.4, 0.5, 0.6]"))
    fracture = findings_of(version)["fracture"]
    assert (fracture.title, fracture.snomed) == ("Fracture de cote - aigue", "33737001")
    assert version.manifest.networks["acme"].input.mean == (0.4, 0.5, 0.6)


def changed(change):
    model = own_graph()
    change(model.graph)
    return model


def ending_in(operator, *constants, **attributes):
    def change(graph):
        graph.node[-1].output[0] = "image"  # Also the name that the input is given.
        names = [f"constant{at}" for at in range(len(constants))]
        graph.initializer.extend(map(numpy_helper.from_array, constants, names, strict=True))
        graph.node.append(helper.make_node(operator, ["image", *names], ["y"], **attributes))

    model = changed(change)
    model.opset_import.append(helper.make_opsetid("com.acme", 1))
    return model


def weights_as_inputs(graph):
    for tensor in graph.initializer:
        graph.input.insert(0, helper.make_tensor_value_info(tensor.name, 1, tensor.dims))


def another_output(graph):
    graph.node.append(helper.make_node("ArgMax", ["y"], ["likeliest"], axis=1))
    graph.output.append(helper.make_tensor_value_info("likeliest", TensorProto.INT64, None))


def external_tensor():
    tensor = TensorProto(name="far", data_type=1, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def external_in_a_subgraph(graph):
    constant = helper.make_node("Constant", [], ["far"], value=external_tensor())
    branch = helper.make_graph([constant], "branch", [], [])
    graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch, else_branch=branch))


@pytest.mark.parametrize(
    "model",
    [
        own_graph((1, 3, 32, 32)),
        own_graph(("N", 3, "height", "width")),
        changed(weights_as_inputs),
        changed(another_output),
        ending_in("Identity"),
    ],
    ids=["batch of 1", "any size", "weights as inputs", "more outputs", "name in use"],
)
def test_the_usual_forms_of_an_export_run_on_both_runtimes(add, model):
    file = add(model).graph("acme")
    for graph in (open_graph(file), OnnxRuntimeGraph(file)):
        assert graph(np.ones((1, 3, 32, 32), np.float32))["y"][0] == pytest.approx([1, -1])


@pytest.fixture
def refusal(add, tmp_path, shipped):
    def refusal(*arguments):
        with pytest.raises(InvalidVersion) as caught:
            add(*arguments)
        assert "\n" not in str(caught.value)
        assert not (tmp_path / f"after-{shipped.id}").exists()
        return str(caught.value)

    return refusal


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"acme"', '"twoscale"', "name: 'twoscale' is reserved"),
        ('"acme"', '"chest_check"', "is reserved"),
        ('"acme"', '"../Acme"', "name: write up to 32 small letters"),
        ("acme.onnx", "gone.onnx", "gone.onnx: there is no such file"),
        ("acme.onnx", "model.toml", "not an ONNX model"),
        (
            "size = 32",
            "size = 64",
            "input is [any, 3, 32, 32], but size and channels give [1, 3, 64",
        ),
        ("size = 32", "size 32", "not TOML"),
        ("size = 32", "", "size is missing"),
        ("threshold", "treshold", "'findings #1 treshold' is not a known setting"),
        ("std = 0.25", "std = 0", "greater than 0"),
        ("mean = 0.5", "mean = [0.5, 0.5]", "one for each channel"),
        (
            "index = 1",
            "index = 2",
            "index of pneumothorax is 2, but its first output has only 0 to 1",
        ),
        ("index = 1", "index = 1\nhigh = 0.2", "high must not be below threshold"),
        ('"sigmoid"', '"none"', "outside 0 to 1"),
        ('"maps"', '"cam"', "its outputs are ['y', 'maps']"),
        ("Rib fracture", "骨折", "findings #2 title: write letters that have an ASCII form"),
        ("Rib fracture", "Pneumothorax", "the same title"),
        ('"fracture"', '"pneumothorax"', "two findings have the key"),
        ('"fracture"', '"none"', "is reserved"),
        ('"33737001"', '"S22.3"', "6 to 18 digits"),
    ],
)
def test_a_fault_in_the_description_gets_one_line(refusal, old, new, message):
    assert message in refusal(None, TOML.replace(old, new))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (own_graph((1, 32, 32, 3)), "its input is [1, 32, 32, 3]"),
        (own_graph((8, 3, 32, 32)), "its input is [8, 3, 32, 32]"),
        (own_graph(bias=(0, np.nan)), "NaN"),
        (changed(lambda g: setattr(g.input[0].type.tensor_type, "elem_type", 2)), "is uint8"),
        (changed(lambda g: setattr(g.output[0].type.tensor_type, "elem_type", 7)), "is int64"),
        (changed(lambda g: g.input.add(name="age")), "one input, and has ['x', 'age']"),
        (changed(lambda g: g.initializer.append(external_tensor())), "external data"),
        (changed(external_in_a_subgraph), "external data"),
        (ending_in("Secret", domain="com.acme"), "lacks the operator com.acme"),
        (ending_in("Sigmoid"), 'activation must be "none"'),
        (ending_in("Reshape", np.int64([2])), "must be [N, K], and for one image is [2]"),
        (ending_in("MatMul", np.ones((2, 5), np.float32)), "heat must be [N, 5, h, w]"),
        (ending_in("MatMul", np.ones((7, 2), np.float32)), "does not run on [1, 3, 32, 32]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_the_graph_gets_one_line(refusal, model, message):
    assert message in refusal(model)


def test_a_file_past_the_limit_is_refused(tmp_path, shipped):
    file = write_own_model(tmp_path)
    os.truncate(tmp_path / "acme.onnx", graph_checks.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(InvalidVersion, match="limit of 500 MB"):
        with_own_model(shipped, file, tmp_path / "new")


def test_a_folder_in_use_is_left_alone(tmp_path, shipped):
    with pytest.raises(InvalidVersion, match="needs an empty folder"):
        with_own_model(shipped, write_own_model(tmp_path), tmp_path)
