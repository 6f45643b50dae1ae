"""A finding is a value, so the code that carries findings names none."""

import re

from tests.support.processes import ROOT

MAY_NAME_THEM = (
    "*/shipped/*",
    "*/migrations/versions/*",
    "version/format1.py",
    "documented.py",
    "cxr_models/classes.py",
    "label_files/words.py",
)
DISEASE = re.compile("pneumonia|(?<!focus)covid", re.IGNORECASE)


def test_the_source_names_neither_disease():
    files = [
        file
        for file in ROOT.glob("*/cxr_*/**/*")
        if file.suffix in (".py", ".html", ".js", ".css", ".json")
        and not file.is_relative_to(ROOT / "models" / "cxr_models" / "training")
        and not any(map(file.match, MAY_NAME_THEM))
    ]
    assert len(files) > 100
    assert [str(f.relative_to(ROOT)) for f in files if DISEASE.search(f.read_text("utf-8"))] == []
