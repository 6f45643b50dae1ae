"""Reading one picture: the chest check, the models, their ensemble, the decision and the heat."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cxr_models.chest_check import ChestCheck
from cxr_models.classes import CLASSES, Floats, Picture
from cxr_models.heat import HeatPainter, peak_heat
from cxr_models.preprocessing import frame, lung_field, network_input, normalise
from cxr_models.runtime import LocalNetworks, Networks
from cxr_models.scoring import Finding, decide, score
from cxr_models.version import CHEST_CHECK, ModelVersion, Thresholds


class NotAChest(Exception):
    """The picture is not one that the models may score."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Reading:
    scores: dict[str, float]  #: the calibrated ensemble, for each of CLASSES
    models: dict[str, dict[str, float]]
    flagged: bool
    finding: Finding
    #: Spans the whole picture. Its peak is at most 0.15 when not flagged, else 0.6 to 1.
    heat: Floats
    model_heat: dict[str, Floats]
    thresholds: Thresholds
    version_id: str
    child: bool = False  #: by the header or by the pixels


class Reader:
    """Reads pictures with one version. Safe to call from several threads at once."""

    def __init__(self, version: ModelVersion, networks: Networks | None = None) -> None:
        self.version = version
        with ThreadPoolExecutor(1) as pool:
            check = pool.submit(ChestCheck, version.graph(CHEST_CHECK))
            self._networks = LocalNetworks(version) if networks is None else networks
            self._check = check.result()

    def read(
        self,
        picture: Picture,
        *,
        child: bool = False,
        thresholds: Thresholds | None = None,
        check: bool = True,
    ) -> Reading:
        """Raises NotAChest unless `check` is off, and FloatingPointError on a non-finite output."""
        manifest = self.version.manifest
        thresholds = thresholds or manifest.thresholds
        grey, framed = frame(picture)
        survey = self._check.survey(grey)
        if check and survey.objection:
            raise NotAChest(survey.objection)
        field = lung_field(grey, survey.lungs)
        image = normalise(field.grey, field.lungs)
        outputs = self._networks.run({n: network_input(n, image)[None] for n in manifest.models})
        for name, output in outputs.items():
            if not (np.isfinite(output.logits).all() and np.isfinite(output.cam).all()):
                raise FloatingPointError(f"{name} gave a non-finite output")

        ensemble, each = score(manifest, {n: output.logits[0] for n, output in outputs.items()})
        scores, models = _by_class(ensemble), {n: _by_class(values) for n, values in each.items()}
        child = child or survey.small_child
        finding = decide(scores, thresholds, child)

        painter = HeatPainter(field.lungs, field.box.within(framed))
        evidence = {n: painter.evidence(outputs[n].cam[0]) for n in models}
        shares = {
            n: manifest.ensemble_weights[n] * manifest.calibration[n].scale[0] for n in models
        }
        pooled = np.sum([shares[n] * evidence[n] for n in models], axis=0)

        def paint(evidence: Floats, scores: dict[str, float]) -> Floats:
            flag_score = scores["pneumonia"] + scores["covid19"]
            return painter.paint(evidence, peak_heat(flag_score, thresholds.flag))

        return Reading(
            scores=scores,
            models=models,
            flagged=finding != "none",
            finding=finding,
            heat=paint(pooled, scores),
            model_heat={name: paint(evidence[name], models[name]) for name in models},
            thresholds=thresholds,
            version_id=self.version.id,
            child=child,
        )

    def lungs(self, picture: Picture) -> NDArray[np.bool_]:
        """Where the lungs are, in the picture's shape."""
        grey, framed = frame(picture)
        return framed.paste(self._check.survey(grey).lungs, picture.shape) > 0.5


def _by_class(scores: Floats) -> dict[str, float]:
    return dict(zip(CLASSES, scores.tolist(), strict=True))
