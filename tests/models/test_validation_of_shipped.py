import cv2
import numpy as np
import pydicom

from cxr_models.label_files import read_examples
from cxr_models.reader import Reader
from cxr_models.validation import validate, write_report
from cxr_models.version import ModelVersion
from tests.support.radiographs import chest_pixels, sample_path


def test_the_shipped_version_is_validated_from_a_table_of_files(tmp_path):
    chest = (chest_pixels() >> 4).astype(np.uint8)
    leg = pydicom.dcmread(sample_path("RG3_UNCR.dcm")).pixel_array
    cv2.imwrite(tmp_path / "a.png", chest)
    cv2.imwrite(tmp_path / "b.jpg", chest)
    cv2.imwrite(tmp_path / "leg.png", 255 - (leg >> 2).astype(np.uint8))
    (tmp_path / "labels.csv").write_text(
        "file;finding;MRN\na.png;No Finding;A\nb.jpg;Pneumonia;B\nleg.png;normal;C\n"
    )
    reader = Reader(ModelVersion.shipped())

    result = validate(
        read_examples(tmp_path),
        lambda path: cv2.imread(path, cv2.IMREAD_GRAYSCALE),
        reader,
        baseline=reader,
        prevalence=0.05,
    )

    assert result.cases[0].scores == reader.read(chest).scores
    assert [(image.file, image.why) for image in result.left_out] == [("leg.png", "declined")]
    assert result.shortcut.images == 2
    assert result.comparison.difference.auc.value == 0
    assert reader.version.id in write_report(result, tmp_path).read_text()
