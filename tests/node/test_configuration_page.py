"""docs/configuration.md describes every setting, and only those, with its true default."""

import re
import tomllib
from typing import get_args

from pydantic_core import to_jsonable_python

from cxr_node.settings import Settings, load_settings
from cxr_node.settings.fields import Secret, Section
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "configuration.md").read_text()


def section_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return None if annotation is Secret else annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def defined(model=Settings, prefix=""):
    for key, field in model.model_fields.items():
        if section := section_in(field.annotation):
            yield from defined(section, f"{prefix}{key}.")
        else:
            yield prefix + key, "required" if field.is_required() else field.default


def documented():
    """A table applies to each section that its heading names."""
    for part in re.split(r"^#+ ", PAGE, flags=re.MULTILINE):
        heading = part.partition("\n")[0]
        prefixes = [f"{name}." for name in re.findall(r"\[([\w.]+)\]", heading)] or [""]
        for keys, cell in re.findall(r"^\| (`.+?) \| (.+?) \| .+ \|$", part, re.MULTILINE):
            words = {"none": None, "required": "required"}
            default = words[cell] if cell in words else tomllib.loads(f"x={cell.strip('`')}")["x"]
            for key in re.findall(r"`(\w+)`", keys):
                yield from ((prefix + key, default) for prefix in prefixes)


def test_the_tables_hold_every_setting_with_its_default():
    assert dict(documented()) == to_jsonable_python(dict(defined()))


def test_the_example_loads(tmp_path):
    (example,) = re.findall(r"```toml\n(.+?)```", PAGE, re.DOTALL)
    (file := tmp_path / "node.toml").write_text(example)
    assert load_settings(file).destinations[0].port == 104
