"""Manifest format 1, of release 0.1.0. It is read as it is, since a version's id hashes it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from cxr_models.classes import CLASSES
from cxr_models.findings import Finding, Record, Share, Threshold
from cxr_models.version import manifest as current

_SIZES = {"cresnext": 256, "twoscale": 224, "focuscovid": 224, "inasnet": 224}


class Thresholds(Record):
    flag: Share
    covid19: Share


class Calibration(Record):
    """Of any pneumonia, and of covid19 given pneumonia."""

    scale: tuple[float, float] = (1, 1)
    bias: tuple[float, float] = (0, 0)

    def of(self, index: int) -> current.Calibration:
        """One of the two, as format 2 holds it."""
        return current.Calibration(scale=self.scale[index], bias=self.bias[index])


class Manifest(Record):
    """The order of the fields is part of the id."""

    format: Literal[1] = 1
    classes: tuple[str, ...] = CLASSES
    calibration: dict[str, Calibration]
    ensemble_weights: dict[str, float]
    ensemble_calibration: Calibration
    thresholds: Thresholds
    data_fingerprint: str = ""
    seen_patients: tuple[str, ...] = ()
    metrics: dict[str, float] = Field(default_factory=dict)
    training: dict[str, str] = Field(default_factory=dict)
    parent: str | None = None
    files: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.classes not in (CLASSES, CLASSES[:2]):
            raise ValueError(f"classes must be {CLASSES} or the first two")
        if not {*self.calibration} == {*self.ensemble_weights} <= {*_SIZES}:
            raise ValueError(f"calibration and weights must name the same ones of {tuple(_SIZES)}")
        return self

    def upgraded(self) -> current.Manifest:
        """The same version, as format 2 describes it."""
        declared = findings(self.thresholds.flag, self.thresholds.covid19)[: len(self.classes) - 1]
        keys = [finding.key for finding in declared]
        facts = {"data_fingerprint", "seen_patients", "metrics", "training", "parent", "files"}
        return current.Manifest(
            findings=declared,
            networks={n: self._network(n, keys) for n in _SIZES if n in self.calibration},
            calibration={key: self.ensemble_calibration.of(at) for at, key in enumerate(keys)},
            finds_exposed_field=False,
            **self.model_dump(include=facts),
        )

    def _network(self, name: str, keys: list[str]) -> current.Network:
        return current.Network(
            input=current.InputRecipe(
                view=current.View.LUNGS, size=_SIZES[name], binary_pattern=name == "twoscale"
            ),
            activation=current.Activation.NESTED,
            heat_output="cam",
            outputs={
                key: current.Output(
                    index=at,
                    calibration=self.calibration[name].of(at),
                    weight=self.ensemble_weights[name],
                    heat=at == 0,
                )
                for at, key in enumerate(keys)
            },
        )


def findings(flag_threshold: float, covid19_threshold: float) -> tuple[Finding, Finding]:
    """What every version of this format looks for, with the words and codes of its results."""
    return (
        Finding(
            key="pneumonia",
            title="Pneumonia",
            phrase="Pneumonia pattern",
            snomed="233604007",
            snomed_term="Pneumonia",
            threshold=Threshold.at(flag_threshold),
            urgency=5,
        ),
        Finding(
            key="covid19",
            title="COVID-19",
            phrase="COVID-19",
            snomed="882784691000119100",
            snomed_term="Pneumonia caused by SARS-CoV-2",
            threshold=Threshold.at(covid19_threshold),
            urgency=5,
            parent="pneumonia",
            adults_only=True,
        ),
    )


def thresholds_in(policy: dict[str, float]) -> dict[str, Threshold]:
    """The thresholds of a policy as that release wrote it in the audit trail."""
    stated = findings(policy["flag_threshold"], policy["covid19_threshold"])
    return {finding.key: finding.threshold for finding in stated}
