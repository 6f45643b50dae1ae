"""A site's own network, joined to a version to make a new one."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from cxr_models.findings import Finding, Threshold, with_thresholds
from cxr_models.version import InvalidVersion, ModelVersion, graph_path
from cxr_models.version.manifest import CHEST_CHECK, Manifest, Network
from cxr_models.version.own_description import Description, read_description
from cxr_models.version.own_graph import adopt_graph


def with_own_model(
    version: ModelVersion,
    toml_path: Path,
    folder: Path,
    thresholds: Mapping[str, Threshold] | None = None,
) -> ModelVersion:
    """Seal in `folder`, which must be new or empty, a copy of `version` with the network added.

    `thresholds` are the site's, for the findings that the network does not take over.
    Raises InvalidVersion with one line, before anything is written to `folder`.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidVersion(f"{folder}: a new version needs an empty folder")
    description = read_description(toml_path)
    try:
        findings = _findings(version.manifest, description, thresholds or {})
    except ValueError as error:
        raise InvalidVersion(f"{toml_path}: {error}") from error
    with tempfile.TemporaryDirectory() as scratch:
        graph = graph_path(Path(scratch), description.name)
        network = adopt_graph(toml_path.parent / description.file, description, graph)
        manifest = _manifest(version, findings, description.name, network)
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*manifest.networks, CHEST_CHECK):
            source = graph if name == description.name else version.graph(name)
            shutil.copyfile(source, graph_path(folder, name))
    return ModelVersion.seal(folder, manifest)


def _findings(
    manifest: Manifest, description: Description, thresholds: Mapping[str, Threshold]
) -> tuple[Finding, ...]:
    """One that is taken over keeps its place, so parents stay before their kinds."""
    others = [network for name, network in manifest.networks.items() if name != description.name]
    scored = {key for network in others for key in network.outputs}
    scored |= {own.key for own in description.findings}
    findings = {f.key: f for f in with_thresholds(manifest.findings, thresholds) if f.key in scored}
    for own in description.findings:
        findings[own.key] = own.in_place_of(findings.get(own.key))
    titles: dict[str, str] = {}
    for key, finding in findings.items():
        if finding.parent not in (None, *findings):
            raise ValueError(f"the model must go on scoring {finding.parent}, which {key} needs")
        if (first := titles.setdefault(finding.title.casefold(), key)) != key:
            raise ValueError(
                f"{key} and {first} have the same title; change it, or use the key {first!r}"
            )
    return tuple(findings.values())


def _manifest(
    version: ModelVersion, findings: tuple[Finding, ...], name: str, network: Network
) -> Manifest:
    old = version.manifest
    kept = {finding.key for finding in findings} - network.outputs.keys()

    def of_kept[T](by_finding: Mapping[str, T]) -> dict[str, T]:
        return {key: value for key, value in by_finding.items() if key in kept}

    networks = {
        other: each.model_copy(update={"outputs": outputs})
        for other, each in old.networks.items()
        if (outputs := of_kept(each.outputs))
    }
    still_true = all(each.key in kept and each in findings for each in old.findings)
    changes = {
        "findings": findings,
        "networks": networks | {name: network},
        "calibration": of_kept(old.calibration),
        "expected_scores": of_kept(old.expected_scores),
        "metrics": old.metrics if still_true else {},
        "parent": version.id,
    }
    return Manifest.model_validate(dict(old) | changes)
