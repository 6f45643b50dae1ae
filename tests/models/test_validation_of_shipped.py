import cv2
import numpy as np
import pydicom

from cxr_models.label_files import read_examples
from cxr_models.reader import Reader
from cxr_models.validation import validate, write_report
from cxr_models.version import ModelVersion
from cxr_models.version.own_model import with_own_model
from tests.support.own_model import write_own_model
from tests.support.radiographs import chest_pixels, sample_path


def test_the_shipped_version_with_a_sites_own_model_is_validated_from_a_table_of_files(tmp_path):
    chest = (chest_pixels() >> 4).astype(np.uint8)
    leg = pydicom.dcmread(sample_path("RG3_UNCR.dcm")).pixel_array
    cv2.imwrite(tmp_path / "a.png", chest)
    cv2.imwrite(tmp_path / "b.jpg", chest)
    cv2.imwrite(tmp_path / "leg.png", 255 - (leg >> 2).astype(np.uint8))
    (tmp_path / "labels.csv").write_text(
        "file;finding;MRN;Rib fracture\na.png;No Finding;A;yes\nb.jpg;Pneumonia;B\nleg.png;normal;C"
    )
    shipped = ModelVersion.shipped()
    reader = Reader(with_own_model(shipped, write_own_model(tmp_path), tmp_path / "candidate"))

    result = validate(
        read_examples(tmp_path, reader.version.manifest.findings),
        lambda path: cv2.imread(path, cv2.IMREAD_GRAYSCALE),
        reader,
        baseline=Reader(shipped),
        prevalence=0.05,
    )

    assert result.cases[0].findings == reader.read(chest).as_json()["findings"]
    assert [(image.file, image.why) for image in result.left_out] == [("leg.png", "declined")]
    assert result.findings["pneumonia"].shortcut.images == 2
    assert not any(each.changed for each in result.comparison.findings.values())
    assert result.findings["fracture"].counts.present.images == 1
    assert reader.version.id in write_report(result, tmp_path).read_text()
