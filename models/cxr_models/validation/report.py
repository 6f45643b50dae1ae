"""report.html, which needs no other file and runs no script, and report.json."""

from collections import Counter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cxr_models.validation.results import MIN_PATIENTS, Validation
from cxr_models.version.manifest import NETWORK_TITLES


def write_report(validation: Validation, folder: Path) -> Path:
    """Write both files into `folder`, and return the path of the page."""
    templates = Environment(
        loader=PackageLoader("cxr_models.validation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(min_patients=MIN_PATIENTS)
    templates.filters["named"] = lambda name: NETWORK_TITLES.get(name, name)
    page = templates.get_template("report.html").render(
        dict(validation), omissions=Counter(image.why for image in validation.left_out)
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in {"json": validation.model_dump_json(indent=1), "html": page}.items():
        file = folder / f"report.{name}"
        file.unlink(missing_ok=True)
        file.touch(mode=0o600, exist_ok=False)  # It shows patients' images, and names their files.
        file.write_text(text, encoding="utf-8")
    return folder / "report.html"
