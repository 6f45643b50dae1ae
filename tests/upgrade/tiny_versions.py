"""Invented chests, and versions of a few kilobytes that tell them apart. It runs on 0.1.0."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from cxr_models.chest_check import ChestCheck
from cxr_models.classes import CLASSES
from cxr_models.preprocessing import frame, lung_field, network_input, normalise
from cxr_models.version import Calibration, Manifest, ModelVersion, Thresholds
from tests.support.radiographs import chest_pixels, radiograph

SHADOWS = {"normal": [], "pneumonia": [(0.3, 0.55)], "covid19": [(0.3, 0.3), (0.7, 0.3)]}


def blob(shape, x, y, width, height):
    rows, columns = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    return np.exp(-(((columns - x) / width) ** 2) - ((rows - y) / height) ** 2)


def chest(label, seed, side=128):
    """The sample chest, with shadows that stand for a class."""
    pixels, random = chest_pixels(side) / 16, np.random.default_rng(seed)
    for x, y in SHADOWS[label]:
        pixels += random.uniform(60, 80) * blob(pixels.shape, x, y, 0.1, 0.1)
    pixels += 12 * blob(pixels.shape, *random.uniform(0.2, 0.8, 2), 0.2, 0.2)
    return pixels.clip(0, 255).astype(np.uint8)


def write_graph(file, text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, file)


def write_chest_check(file):
    """It finds an adult's frontal chest in anything, with the lungs where the sample has them."""
    lungs = sum(blob((32, 32), x, 0.42, 0.15, 0.3) for x in (0.3, 0.7))
    text = """check (float[batch, 1, 128, 128] image) => (
            float[batch, 5] kind, float[batch] distance, float[batch, 1] child,
            float[batch, 1, 32, 32] lungs) {
        mean = GlobalAveragePool(image)
        nothing = Mul(mean, zero)
        child = Flatten(nothing)
        kind = Add(child, frontal)
        distance = ReduceMean<axes = [1], keepdims = 0>(child)
        lungs = Add(nothing, mask)
    }"""
    write_graph(file, text, zero=0, frontal=[1, 0, 0, 0, 0], mask=np.rint(20 * (lungs - 0.37)))


def write_classifier(file, inputs, labels, classes, seed):
    """A linear fit to the brightness of 16 squares. Its map is the brightness, weighted."""
    _, channels, side, _ = inputs.shape
    squares = inputs[:, 0].reshape(-1, 4, side // 4, 4, side // 4).mean((2, 4)).reshape(-1, 16)
    targets = 3 * np.eye(classes)[np.minimum(labels, classes - 1)]
    mean = squares.mean(0)
    centred = squares - mean
    weights = np.linalg.solve(centred.T @ centred + 0.02 * np.eye(16), centred.T @ targets)
    step = side // 4
    text = f"""classifier (float[batch, {channels}, {side}, {side}] image)
            => (float[batch, {classes}] logits, float[batch, 4, 4] cam) {{
        pooled = AveragePool<kernel_shape = [{step}, {step}], strides = [{step}, {step}]>(image)
        grey = Conv(pooled, first_channel)
        squares = Flatten(grey)
        logits = Gemm(squares, weights, bias)
        bright = Sigmoid(grey)
        shown = Mul(bright, focus)
        cam = ReduceMean<axes = [1], keepdims = 0>(shown)
    }}"""
    write_graph(
        file,
        text,
        first_channel=np.eye(channels)[0].reshape(1, channels, 1, 1),
        weights=weights,
        bias=targets.mean(0) - mean @ weights,
        focus=blob((4, 4), 0.25 * seed, 0.2 * seed, 0.3, 0.3),
    )


def write_version(folder, models, flag, classes=3, parent=None):
    folder.mkdir(exist_ok=True)
    write_chest_check(folder / "chest_check.onnx")
    check, labels, fields = ChestCheck(folder / "chest_check.onnx"), np.arange(30) % 3, []
    for seed, label in enumerate(labels, 1000):
        grey, _ = frame(chest(CLASSES[label], seed))
        field = lung_field(grey, check.survey(grey).lungs)
        fields.append(normalise(field.grey, field.lungs))
    for seed, name in enumerate(models):
        inputs = np.stack([network_input(name, each) for each in fields])
        write_classifier(folder / f"{name}.onnx", inputs, labels, classes, seed)
    manifest = Manifest(
        classes=CLASSES[:classes],
        calibration={
            name: Calibration(scale=(1 + n / 10, 1 - n / 10), bias=(-n / 10, n / 20))
            for n, name in enumerate(models)
        },
        ensemble_weights=dict.fromkeys(models, 1 / len(models)),
        ensemble_calibration=Calibration(scale=(1.1, 0.9), bias=(0.2, -0.1)),
        thresholds=Thresholds(flag=flag, covid19=0.6 if classes == 3 else 1),
        metrics={"auc": 1.0},
        parent=parent,
    )
    return ModelVersion.seal(folder, manifest)


def write_dataset(folder):
    for seed in range(180):
        label = CLASSES[(0, 1, 0, 2)[seed % 4]]
        (folder / label).mkdir(parents=True, exist_ok=True)
        image = radiograph(chest(label, 2000 + seed), PatientID=f"LOCAL-{seed}")
        image.save_as(folder / label / f"{seed}.dcm", enforce_file_format=True)
