"""Reading one picture: the chest check, the networks, their ensemble and the heat."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Floats, Picture
from cxr_models.chest_check import ChestCheck
from cxr_models.findings import Threshold, with_thresholds
from cxr_models.heat import HeatPainter
from cxr_models.preprocessing import VIEW_SIDES, LungField, network_input, view_of
from cxr_models.reading import Reading
from cxr_models.runtime import LocalNetworks, Networks, Outputs
from cxr_models.scoring import score
from cxr_models.version import SHIPPED, ModelVersion, graph_path
from cxr_models.version.manifest import CHEST_CHECK, Activation, Network, View

#: Rounding can take a probability this far past 0 or 1.
_ROUNDING = 1e-4


class NotAChest(Exception):
    """The picture is not one that the networks may score."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Reader:
    """Reads pictures with one version. Safe to call from several threads at once."""

    def __init__(self, version: ModelVersion, networks: Networks | None = None) -> None:
        self.version = version
        views = {View.LUNGS, *(each.input.view for each in version.manifest.networks.values())}
        self._field_side = max(VIEW_SIDES.get(view, 0) for view in views)
        own, latest = version.graph(CHEST_CHECK), graph_path(SHIPPED, CHEST_CHECK)
        with ThreadPoolExecutor(1) as pool:
            check = pool.submit(ChestCheck.of, version)
            self._networks = LocalNetworks(version) if networks is None else networks
            self._check = check.result()
        # An older version outlines the lungs in its own way, but what this release has learnt to
        # decline must not get a verdict from it either.
        is_latest = own == latest or own.read_bytes() == latest.read_bytes()
        self._latest_check = None if is_latest else ChestCheck(latest)

    def read(
        self,
        picture: Picture,
        *,
        child: bool = False,
        thresholds: Mapping[str, Threshold] | None = None,
        check: bool = True,
    ) -> Reading:
        """Raises NotAChest unless `check` is off, and FloatingPointError on an unusable output."""
        manifest = self.version.manifest
        survey = self._check.survey(picture)
        if check:
            objection = survey.objection
            if self._latest_check:
                objection = self._latest_check.survey(picture).objection or objection
            if objection:
                raise NotAChest(objection)
        field = survey.lung_field(self._field_side)
        outputs = self._run(picture, field)
        ensemble, each = score(
            manifest,
            {name: outputs[name][n.scores_output] for name, n in manifest.networks.items()},
        )
        reading = Reading(
            self.version.id,
            with_thresholds(manifest.findings, thresholds) if thresholds else manifest.findings,
            {key: float(values[0]) for key, values in ensemble.items()},
            {name: {key: float(v[0]) for key, v in own.items()} for name, own in each.items()},
            child or survey.small_child,
        )
        return self._with_heat(reading, outputs, HeatPainter(field))

    def lungs(self, picture: Picture) -> NDArray[np.bool_]:
        """Where the lungs are, in the picture's shape."""
        survey = self._check.survey(picture)
        return survey.box.paste(survey.lungs, picture.shape) > 0.5

    def _run(self, picture: Picture, field: LungField) -> Mapping[str, Outputs]:
        networks = self.version.manifest.networks
        views = {
            view: np.divide(picture, 255, dtype=np.float32)
            if view is View.PICTURE
            else view_of(view, field)
            for view in {network.input.view for network in networks.values()}
        }
        outputs = self._networks.run(
            {
                name: network_input(n.input, views[n.input.view])[None]
                for name, n in networks.items()
            }
        )
        for name, network in networks.items():
            if fault := fault_in(network, outputs[name]):
                raise FloatingPointError(f"{name} gave {fault}")
        return outputs

    def _with_heat(
        self, reading: Reading, outputs: Mapping[str, Outputs], painter: HeatPainter
    ) -> Reading:
        """Heat is of the most urgent finding that has any, or else faintly of the first."""
        heat, zones = None, {}
        for assessment in reading.found or list(reading.assessments.values())[:1]:
            key, pooled, by_network = assessment.finding.key, None, {}
            for name, network in self.version.manifest.networks.items():
                output = network.outputs.get(key)
                if output and output.heat and network.heat_output:
                    maps = outputs[name][network.heat_output]
                    own = maps.reshape(-1, *maps.shape[-2:])[output.index]
                    evidence = painter.evidence(own, network.input.view)
                    by_network[name] = evidence, reading.network_scores[name][key]
                    share: Floats = evidence * (output.weight * output.calibration.scale)
                    pooled = share if pooled is None else pooled + share
            # A map is zero throughout when the score rests on nothing in particular.
            if pooled is not None and pooled.max() > 1e-6:
                heat = heat or painter.paint(assessment, pooled, by_network)
                if assessment.flagged:
                    zones[key] = painter.zone(pooled)
        return replace(reading, heat=heat, zones=zones)


def fault_in(network: Network, outputs: Outputs) -> str | None:
    """What makes a network's answer unusable, if anything does."""
    scores = outputs[network.scores_output]
    used = [scores, *([outputs[network.heat_output]] if network.heat_output else [])]
    if not all(np.isfinite(each).all() for each in used):
        return "an output that is NaN or infinite"
    if network.activation is Activation.NONE:
        values = scores[:, [output.index for output in network.outputs.values()]]
        if values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING:
            return 'a score outside 0 to 1, so its activation cannot be "none"'
    return None
